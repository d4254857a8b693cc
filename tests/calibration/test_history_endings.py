"""What `calibrate --history` takes for a run that ended by itself, and for one task."""

import json

from tests.transcripts import Claude, Say, append, healthy


def calibrated(turnwatch, folder, tmp_path):
    done = turnwatch("calibrate", "--history", folder, "--out", tmp_path / "own.toml", "--json")
    return json.loads(done.stdout)


def test_a_last_turn_of_words_is_an_ending_where_none_is_marked(turnwatch, folder, tmp_path):
    for n in range(61):
        text = Claude()(*healthy(6), *[Say("Done.")][: n > 0])
        append(folder / f"{n}.jsonl", text.replace('"end_turn"', "null"))
    report = calibrated(turnwatch, folder, tmp_path)
    assert (report["armed"], report["good_runs"]) == (True, 60)
    assert report["runs"] == 61


def test_the_runs_of_one_session_count_once(turnwatch, folder, tmp_path):
    writer = Claude()
    runs = (writer(*healthy(6), Say("Done.")) + writer.prompt("More.") for _ in range(60))
    append(folder / "a.jsonl", "".join(runs))
    report = calibrated(turnwatch, folder, tmp_path)
    assert (report["armed"], report["good_runs"], report["good_tasks"]) == (False, 60, 1)
