from turnwatch.core.pipeline import Pipeline
from turnwatch.core.records import CommandRan
from turnwatch.transcripts.files import read


def commands_in(path):
    """The command entries of a transcript that is read whole."""
    transcript = read(path)
    pipeline = Pipeline(str(path), transcript.format.name, audit=False)
    found = (each for event in transcript.events for each in pipeline.feed(event))
    return [each for each in found if isinstance(each, CommandRan)]
