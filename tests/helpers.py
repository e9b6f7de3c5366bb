import json
import subprocess
import sys
import time
from pathlib import Path

import soundfile

from instruct_stab.audio.vowel import vowel
from instruct_stab.corpus.store import write_csv

PROGRAM = Path(sys.executable).with_name("instruct-stab")
STAND_IN = Path(__file__).with_name("stand_in")


def command(*words, code=0, cwd=None):
    "Run the program, check its exit code, and return all that it printed."
    done = subprocess.run([PROGRAM, *map(str, words)], capture_output=True, text=True, cwd=cwd, timeout=600)
    assert done.returncode in (code if isinstance(code, tuple) else (code,)) and "Traceback (most" not in done.stderr, (
        done.stdout + done.stderr
    )
    return done.stdout + done.stderr


def kill_when(condition, *words):
    "Start the program, and kill it without warning as soon as `condition()` holds."
    with subprocess.Popen([PROGRAM, *map(str, words)], stdout=subprocess.DEVNULL) as process:
        while not condition():
            assert process.poll() is None, "it ended before it could be killed"
            time.sleep(0.002)
        process.kill()


def rows_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def corpus_of(folder, rows):
    "A CSV manifest of vowels. A row's `seconds` and `peak` shape its audio; one that names its `audio` gets none."
    folder.mkdir(exist_ok=True)
    listed = []
    for number, row in enumerate(map(dict, rows)):
        if "audio" not in row:
            samples = vowel(100 + 3 * number, row.pop("seconds", 1.5), peak=row.pop("peak", 0.5))
            soundfile.write(folder / f"{number}.wav", samples, 16000)
        listed.append({"id": f"clip{number}", "audio": f"{number}.wav", "text": "Some words."} | row)
    return write_csv(folder / "manifest.csv", listed)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
