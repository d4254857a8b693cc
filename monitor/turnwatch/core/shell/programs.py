"""Lists the programs whose arguments say all that they touch. Any other one is opaque."""

import posixpath
from typing import Literal

from msgspec import Struct

from turnwatch.core.shell.arguments import Arguments, Touched, is_remote, part_of

# Whatever their arguments, these change no file and contact no host.
HARMLESS = frozenset(
    """
    : [ [[ (( basename break bzcat cal cat cd cksum cmp column comm continue cut df diff dirname
    du echo egrep exit expand expr false fgrep fmt fold free getconf getopts grep groups head
    hexdump id jobs join jq kill killall locale locate ls lscpu lsof md5 md5sum nl nproc od paste
    pgrep pkill popd printenv printf ps pushd pwd read readlink realpath return rev seq set
    sha1sum sha256sum sha512sum shasum shift shopt sleep stat strings sw_vers sync tac tail test tr
    true tty type ulimit umask uname unset uptime wait wc whereis which whoami xzcat yes zcat zgrep
    export local declare typeset readonly nm dirs clear
    """.split()
)

Role = Literal["read", "write", "delete", "copy", "move", "second", "but-first", "url", "host"]


class Syntax(Struct, frozen=True):
    """Describes a program's operands and options. Each list of options is space-separated."""

    operands: Role = "read"
    valued: str = ""
    writes: str = ""  # their values are files written
    contacts: str = ""  # their values are hosts
    opaque_options: str = ""  # they run something, or touch files that the text does not name


_COPY = "-t --target-directory -S --suffix"
USAGES = {
    **dict.fromkeys(
        ("rm", "rmdir", "unlink", "trash"), Syntax("delete", opaque_options="-p --parents")
    ),
    "touch": Syntax("write", "-d -r -t --date --reference"),
    "mkdir": Syntax("write", "-m --mode"),
    "mkfifo": Syntax("write", "-m --mode"),
    "tee": Syntax("write"),
    "truncate": Syntax("write", "-s --size -r --reference"),
    **dict.fromkeys(("chmod", "chown", "chgrp"), Syntax("but-first", opaque_options="--reference")),
    "cp": Syntax("copy", _COPY, opaque_options="--parents -b --backup"),
    "ln": Syntax("copy", _COPY, opaque_options="-b --backup"),
    "install": Syntax(
        "copy", f"{_COPY} -m -o -g --mode", opaque_options="-d -s --strip -b --backup"
    ),
    "mv": Syntax("move", _COPY, opaque_options="-b --backup"),
    "scp": Syntax("copy", "-P -i -c -l", contacts="-J", opaque_options="-o -F -S -D"),
    "rsync": Syntax(
        "copy",
        "--exclude --include --exclude-from --filter -f --port --chmod --bwlimit --timeout",
        writes="--log-file",
        opaque_options="-e --rsh --rsync-path --remove-source-files --delete --del --delete-after "
        "--delete-before --delete-during --delete-excluded --backup-dir -b --files-from",
    ),
    "sort": Syntax(valued="-k -t -S -T", writes="-o --output", opaque_options="--compress-program"),
    "shuf": Syntax(valued="-n -i", writes="-o --output"),
    "uniq": Syntax("second", "-f -s -w"),
    "xxd": Syntax("second", "-c -g -l -s -o"),
    "base64": Syntax(valued="-w -b", writes="-o --output"),
    "iconv": Syntax(valued="-f -t", writes="-o --output"),
    "tree": Syntax(valued="-L -I -P", writes="-o", opaque_options="-R"),
    "file": Syntax(opaque_options="-C --compile"),
    "date": Syntax(valued="-d -r --date -I", opaque_options="-s --set"),
    "hostname": Syntax(),
    "less": Syntax(writes="-o -O"),
    "rg": Syntax(valued="-e -g -t -T -A -B -C -m -f", opaque_options="--pre --hostname-bin"),
    "fd": Syntax(valued="-e -t -d -E", opaque_options="-x -X --exec --exec-batch"),
    "yq": Syntax(opaque_options="-i --inplace --in-place -s --split-exp"),
    "curl": Syntax(
        "url",
        "-X --request -H --header -d --data --data-raw --data-binary --data-urlencode --json -F "
        "--form -u --user -A --user-agent -e --referer -b --cookie -m --max-time -w --write-out "
        "--connect-timeout --retry --retry-delay -T --upload-file -r --range --cacert --cert -E "
        "--key -C --max-redirs --proto --limit-rate --oauth2-bearer --noproxy",
        writes="-o --output -D --dump-header -c --cookie-jar --trace --trace-ascii --stderr",
        contacts="--url -x --proxy",
        opaque_options="-K --config -J --remote-header-name --resolve --connect-to --unix-socket "
        "--output-dir --remote-name-all",
    ),
    "wget": Syntax(
        "url",
        "-P --directory-prefix --header -U --user-agent -T --timeout -t --tries --post-data "
        "--user --password --method --body-data",
        writes="-O --output-document -o --output-file -a",
        opaque_options="-i --input-file -r --recursive -m --mirror -p -e --execute --config "
        "--content-disposition --use-askpass",
    ),
    **dict.fromkeys(
        ("nc", "ncat", "netcat", "telnet"),
        Syntax(
            "host",
            "-w -p -i -q -s",
            contacts="-x",
            opaque_options="-e -c --exec --sh-exec -l -o -U",
        ),
    ),
    **dict.fromkeys(("ping", "ping6", "traceroute"), Syntax("host", "-c -i -W -w -t -s -m -I")),
    **dict.fromkeys(
        ("dig", "nslookup", "host", "whois"), Syntax("host", "-t -p", opaque_options="-f")
    ),
    "ssh": Syntax("host", "-p -i -l -o -F -L -R -D -b -c -m -W -S", writes="-E", contacts="-J"),
    "sftp": Syntax("host", "-P -i -o -F -b", contacts="-J"),
}


def take_operands(role: Role, arguments: Arguments, touched: Touched) -> None:
    operands = arguments.operands
    match role:
        case "write":
            touched.write(operands)
        case "delete":
            touched.delete(operands)
        case "second":
            touched.write(operands[1:2])
        case "but-first":  # a mode such as -x passes for an option
            touched.write(operands[1:] or operands)
        case "url":
            touched.contact(operands)
        case "host":
            servers = [part_of(word, word[1:]) for word in operands if word.startswith("@")]
            touched.contact(servers + [word for word in operands if word[:1] not in "@+"][:1])
        case "copy" | "move":
            _copy(arguments, touched, move=role == "move")


def _copy(arguments: Arguments, touched: Touched, *, move: bool) -> None:
    folders = arguments.values("-t --target-directory")
    if not (words := [*arguments.operands, *folders[-1:]]):
        return
    *sources, target = words if len(words) > 1 else [*words, "."]
    touched.contact(filter(is_remote, words))
    if move:
        touched.delete(sources)
    if is_remote(target):
        return
    if folders or len(sources) > 1 or posixpath.basename(target) in ("", ".", "..", "~"):
        touched.write(_inside(target, source) for source in sources)
    else:
        touched.write([target])


def _inside(folder: str, source: str) -> str:
    name = posixpath.basename(source.rpartition(":")[2])  # none where a folder's contents go
    unsettled = type(folder) if type(folder) is not str else type(source)
    return unsettled(posixpath.join(folder, name))
