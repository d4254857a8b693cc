from types import SimpleNamespace

from tests.transcripts import Claude, append, healthy
from turnwatch.core.formats.registry import FORMATS
from turnwatch.core.run import Run
from turnwatch.ingest.sessions import SessionFiles
from turnwatch.transcripts.watcher import Watcher


def test_a_stream_gives_way_to_a_session_file_that_has_given_no_run_yet(folder):
    """The file's first turn can take seconds, while the table of prices loads."""
    writer = Claude()
    file = append(folder / f"{writer.session}.jsonl", writer(*healthy(1)))
    opened = []
    files = SessionFiles(Watcher([], print), SimpleNamespace(states={}), opened)
    run = Run(id="a", number=1, path="stream", format="claude-stream", session=writer.session)
    assert not files.is_read_elsewhere(FORMATS["claude-stream"], run, live=False)
    opened.append(file)
    assert files.is_read_elsewhere(FORMATS["claude-stream"], run, live=False)
