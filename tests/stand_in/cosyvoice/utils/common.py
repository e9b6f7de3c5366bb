import random

set_all_random_seed = random.seed
