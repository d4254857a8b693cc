"""Works out what programs with a syntax of their own touch, such as sed, awk, find and tar."""

import posixpath
import re
from collections.abc import Callable, Sequence

from turnwatch.core.shell.arguments import (
    Arguments,
    Touched,
    could_be_option,
    part_of,
    split_arguments,
)
from turnwatch.core.shell.model import Glob, Unresolved
from turnwatch.core.shell.programs import HARMLESS, USAGES

Reader = Callable[[Sequence[str], Touched], None]

_ADDRESS = r"(?:\d++(?:~\d++)?|[+~]\d++|\$|/(?:[^/\\\n]|\\.)*+/I?)"
# This matches a sed command that only edits the stream: not w, W or e, nor s with the flag w or e.
_SED_COMMAND = re.compile(
    rf"[\s;]*+(?:{_ADDRESS}(?:\s*+,\s*+{_ADDRESS})?)?\s*+!?\s*+"
    r"(?:[sy](?P<d>[^\\\n])(?:(?:(?!(?P=d))[^\\]|\\.)*+(?P=d)){2}[gpiImM\d]*+(?=\s*+(?:[;}]|$)|\s*\n)"
    r"|[aicr#](?:[^\\\n]|\\.)*+|[btT:][^;\n]*+|[{}=dDgGhHlnNpPxz]|[qQ]\d*+)[\s;]*+",
    re.S,
)
_IN_PLACE = re.compile(r"-[nErsuz]*i|--in-place=?")
_AWK_ESCAPES = re.compile(r"system|getline|@|(?:^|[;}])(?>[^;}]*?\bprintf?\b)[^;}>|]*+[>|]")
_AWK_TEXT = re.compile(r'\\[\\"]|"(?:[^"\\\n]|\\.)*+"')
_FIND_RUNS = ("-exec", "-execdir", "-ok", "-okdir")
_FIND_WRITES = ("-fprint", "-fprint0", "-fprintf", "-fls")
_TAR_VALUED = "-f --file -C --directory --exclude -X -T -b"
_TAR_RUNS = (
    "-I --use-compress-program --to-command --checkpoint-action --remove-files -F --info-script "
    "--rsh-command -g --listed-incremental"
)


def _sed(words: Sequence[str], touched: Touched) -> None:
    in_place = [word for word in words if _IN_PLACE.match(word)]
    # BSD's -i takes its suffix as the next word, which is nearly always empty.
    rest = [word for word in words if word and not _IN_PLACE.match(word)]
    arguments = split_arguments(rest, "-e --expression -f --file -l")
    scripts, files = arguments.values("-e --expression"), arguments.operands
    if arguments.first_of("-f --file"):
        touched.opaque("sed runs a script file")
    elif not scripts:
        scripts, files = files[:1], files[1:]
    if not all(map(_only_edits, scripts)) or any(map(could_be_option, files)):
        touched.opaque("sed's script may write files or run commands")
    if in_place:
        suffix = _IN_PLACE.sub("", in_place[-1], count=1)
        touched.write([*files, *(part_of(file, file + suffix) for file in files if suffix)])


def _only_edits(script: str) -> bool:
    at = 0
    while command := _SED_COMMAND.match(script, at):
        at = command.end()
    return at == len(script) and not isinstance(script, Unresolved)


def _awk(words: Sequence[str], touched: Touched) -> None:
    arguments = split_arguments(words, "-F -v")
    program = arguments.operands[0] if arguments.operands else ""
    if any(name not in ("-F", "-v") for name, _ in arguments.options):
        touched.opaque("awk runs a script file, or edits in place")
    elif isinstance(program, Unresolved) or len(program) > 2000 or _escapes(program):
        touched.opaque("awk's program may write files or run commands")


def _escapes(program: str) -> bool:
    return bool(_AWK_ESCAPES.search(_AWK_TEXT.sub('""', program)))


def _find(words: Sequence[str], touched: Touched) -> None:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word == "-delete":
            touched.opaque("find deletes files that the text does not name")
        elif word in _FIND_RUNS and following not in HARMLESS:
            touched.opaque(f"find runs {following} on files that the text does not name")
        elif word in _FIND_WRITES:
            touched.write([following])
    if any(map(could_be_option, words)):
        touched.opaque("find's arguments are only known to the running shell")


def _xargs(words: Sequence[str], touched: Touched) -> None:
    rest = iter(words)
    for word in rest:
        if word in ("-n", "-I", "-P", "-d", "-L", "-s", "-a", "-E"):
            next(rest, None)
        elif not word.startswith("-"):
            if word not in HARMLESS:
                touched.opaque(f"xargs runs {word} on names that the text does not give")
            return


def _dd(words: Sequence[str], touched: Touched) -> None:
    touched.write(part_of(word, word[3:]) for word in words if word.startswith("of="))
    if any(map(could_be_option, words)):
        touched.opaque("dd's arguments are only known to the running shell")


def tar_arguments(words: Sequence[str]) -> Arguments:
    if words and not words[0].startswith("-"):  # the old style, where values follow in turn: czf X
        rest, options = iter(words[1:]), list[str]()
        for option in (f"-{letter}" for letter in words[0][:20]):
            options += [option, next(rest, "")] if option in _TAR_VALUED.split() else [option]
        words = [*options, *rest]
    return split_arguments(words, _TAR_VALUED)


def _tar(words: Sequence[str], touched: Touched) -> None:
    arguments = tar_arguments(words)
    if arguments.first_of(_TAR_RUNS) or any(map(could_be_option, words)):
        touched.opaque("tar may run a program or remove files")
    if arguments.first_of("-c --create -r --append -u --update"):
        touched.write(arguments.values("-f --file"))
    elif not arguments.first_of("-t --list"):
        touched.opaque("tar unpacks files that the text does not name")


def _zip(words: Sequence[str], touched: Touched) -> None:
    arguments = split_arguments(words)
    touched.write(arguments.operands[:1])
    if arguments.first_of("-m --move -T -O --out") or any(map(could_be_option, words)):
        touched.opaque("zip may run a program or remove files")


def _unzip(words: Sequence[str], touched: Touched) -> None:
    if not split_arguments(words, "-d").first_of("-l -t -p -Z"):
        touched.opaque("unzip unpacks files that the text does not name")


def _compressor(suffix: str, *, undoing: bool = False) -> Reader:
    def read(words: Sequence[str], touched: Touched) -> None:
        arguments = split_arguments(words, "-T")
        if arguments.first_of("-r --recursive -S --suffix -N --name"):
            touched.opaque("it packs files that the text does not name")
        elif not arguments.first_of("-c --stdout -l --list -t --test"):
            back = undoing or arguments.first_of("-d --decompress")
            files = arguments.operands
            touched.write(part_of(f, f.removesuffix(suffix) if back else f + suffix) for f in files)
            touched.delete(() if arguments.first_of("-k --keep") else files)

    return read


def _perl(words: Sequence[str], touched: Touched) -> None:
    arguments = split_arguments(words, "-e -E -i -M -I")
    if arguments.first_of("-i"):
        edited = split_arguments(
            [w for w in words if not re.match(r"-\w*i(?!e$)", w)], "-e -E -M -I -pie"
        )
        touched.write(edited.operands)
    touched.opaque("perl runs a program")


def _command(words: Sequence[str], touched: Touched) -> None:
    if words[:1] not in (("-v",), ("-V",)):
        touched.opaque("it runs a program in a way that is not understood")


def _env(words: Sequence[str], touched: Touched) -> None:
    if words:
        touched.opaque("env runs a program in a way that is not understood")


def _saved_as(url: str) -> str:
    path = re.split(r"[?#]", url.partition("://")[2] or url)[0].partition("/")[2]
    name = posixpath.basename(path) or "index.html"
    return name if isinstance(url, Glob) and not set("*[") & set(name) else part_of(url, name)


def _curl(words: Sequence[str], touched: Touched) -> None:
    usage = USAGES["curl"]
    arguments = split_arguments(words, f"{usage.valued} {usage.writes} {usage.contacts}")
    if arguments.first_of("-O --remote-name"):
        touched.write(map(_saved_as, arguments.operands))


def _wget(words: Sequence[str], touched: Touched) -> None:
    usage = USAGES["wget"]
    arguments = split_arguments(words, f"{usage.valued} {usage.writes}")
    if not arguments.first_of("-O --output-document --spider"):
        folder = (arguments.values("-P --directory-prefix") or [""])[-1]
        for name in map(_saved_as, arguments.operands):
            touched.write(
                [part_of(folder if type(name) is str else name, posixpath.join(folder, name))]
            )


def _remote_shell(words: Sequence[str], touched: Touched) -> None:
    touched.opaque("it runs commands on another host")


SPECIAL: dict[str, Reader] = {
    **dict.fromkeys(("sed", "gsed"), _sed),
    **dict.fromkeys(("awk", "gawk", "mawk"), _awk),
    **dict.fromkeys(("ssh", "sftp"), _remote_shell),
    "find": _find,
    "xargs": _xargs,
    "dd": _dd,
    "tar": _tar,
    "zip": _zip,
    "unzip": _unzip,
    "gzip": _compressor(".gz"),
    "gunzip": _compressor(".gz", undoing=True),
    "bzip2": _compressor(".bz2"),
    "xz": _compressor(".xz"),
    "perl": _perl,
    "command": _command,
    "env": _env,
    "curl": _curl,
    "wget": _wget,
}
