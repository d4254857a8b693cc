"""Describes what secrets look like, as regular expressions.

A pattern masks its group `secret`, or its group `random` if that looks drawn at random. A match
without either stays as it is, so an alternative can claim an ordinary command. A pattern is tried
only on text that, in lower case, holds one of its hints. It may look at most `REACH` characters
past the word in which the secret ends. Its opener, if it has one, only saves time: it matches the
lower case wherever the pattern can begin, and starts with a literal, which `re` finds quickly.

Ledgers are compared with transcripts by redacting both, so text that an earlier release masked must
come out as the bare text does. Hence a released edition never changes: add another.
"""

import re
from typing import NamedTuple

REACH = 350


class Rule(NamedTuple):
    hints: tuple[str | re.Pattern[str], ...]
    pattern: str
    opener: str = ""
    each: str = ""  # if given, only what this pattern finds within the group is masked


# How the name of a secret ends. `max_tokens`, `token_file` and `sort_key` are none.
_NAME = (
    r"(?:(?i:token|secret|pass(?:word|wd|phrase)|credentials?|[_.-](?:pass|pwd|auth)|sshpass"
    r"|(?:api|access|secret|private|account|auth|app|client|license|master|signing|encryption)"
    r"[_.-]?key(?:_base)?)|_KEY|_PAT)"
)
_NAMED = r"(?:token|secret|pass|credential|pw|auth|key|_pat)[\w-]{0,80}+"
_ASSIGNED = (re.compile(rf"""{_NAMED}[\\'"\]]{{0,3}}+[ \t]*+[:=]"""),)
_AS_OPTION = (re.compile(rf"{_NAMED}[ \t]"),)
_AT_NAME = (
    r"(?:token|secret|pass|credential|_p|_auth|\.p|\.auth|-p|-auth|sshpass|_key|api|access|private"
    r"|account|auth|app|client|license|master|signing|encryption|pw|github_|gh_)"
    r"""(?=\.?+[\w-]{0,100}+[\\'"\]]{0,3}+[ \t]*+[:=>])"""
)
_AT_DASH = r"-(?<![^\Wnrt]-)(?<!--)(?=[\w.-]{3})"

# A reference such as $TOKEN or $(cat file) is no secret, and hiding it would hide what ran.
_LITERAL = r"(?!\$[A-Za-z_{(]|`)"
_QUOTED = rf"""(?<=')[^'\n]++|(?<="){_LITERAL}(?:\\(?!")|[^"\\\n]|(?<!\\".)\\"(?=\w))++"""
_BARE = rf"""(?<!['"]){_LITERAL}(?:[^\s'"`;&|<>()\\]|\\[^\s'"])++(?!\()"""
_OPEN = r"""(?:\\?['"])?+"""
_VALUE = rf"{_OPEN}(?P<secret>{_QUOTED}|{_BARE})"
_SAME_COMMAND = r"[^\n;&|]{0,300}?"
# In JSON or a repr, a word may follow the letter of an escaped line break or tab.
_START = r"(?:\b|(?<=\\[nrt]))"
_ALONE = r"(?:(?<![\w-])|(?<=\\[nrt]))"


def _any_of(words: tuple[str, ...]) -> str:
    return "|".join(map(re.escape, words))


def _command(program: str, step: str = r"[^\n;&|]") -> str:
    """Match a program and some of its words, from the last place where it is named."""
    return rf"{_START}{program}(?:(?!{_START}{program}){step}){{0,300}}?"


_LOGIN = rf"{_START}(?:login|mongo(?:sh|dump|restore)?) "

_TOKENS = {
    ("ghp_", "gho_", "ghu_", "ghs_", "ghr_"): r"gh[pousr]_\w{20,}",
    ("github_pat_",): r"github_pat_\w{20,}",
    ("glpat-", "glrt-", "gldt-"): r"gl(?:pat|rt|dt)-[\w-]{20,}",
    ("sk-",): r"sk-(?:(?:ant|proj|or|svcacct|admin)-[\w-]{16,}|[A-Za-z0-9]{20}[\w-]*)",
    ("k_live_", "k_test_"): r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",
    ("whsec_",): r"whsec_[A-Za-z0-9+/=]{16,}",
    ("xox", "xapp-"): r"(?:xox[abeprs]|xapp)-[\w-]{10,}",
    ("akia", "asia"): r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    ("aiza", "ya29."): r"AIza[\w-]{30,}|ya29\.[\w-]{20,}",
    ("npm_", "hf_", "gsk_", "_v1_"): r"(?:npm|hf|gsk|do[opr]_v1)_[A-Za-z0-9]{30,}",
    ("pypi-", "dckr_pat_", "hvs."): r"(?:pypi-Ag|dckr_pat_|hvs\.)[\w-]{20,}",
    ("sg.",): r"SG\.[\w-]{20,}+\.[\w-]{20,}",
    ("eyj",): r"eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*",
}
# These tokens begin before their hints.
_EARLIER = {"k_live_": "sk_|rk_", "npm_": "npm_|hf_|gsk_|do._v1_"}

_FIRST = [
    Rule(
        ("private key",),
        r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
        r"(?P<secret>(?:(?!-----)[\w\s+/=:,.\\-])++)(?!\[REDACTED)",
    ),
    *(
        Rule(hints, rf"{_ALONE}(?P<secret>{token})", _EARLIER.get(hints[0]) or _any_of(hints))
        for hints, token in _TOKENS.items()
    ),
    Rule(("://",), rf"""://[^\s/:'"]{{0,200}}+:{_LITERAL}(?P<secret>[^\s/'"]{{1,2000}})@"""),
    Rule(("://",), r"https?://(?P<secret>[\w-]{20,}+)(?::x-oauth-basic|:)?@"),
    Rule(
        ("hooks.slack.com", "/api/webhooks/"),
        r"(?:hooks\.slack\.com/[a-z]+|discord(?:app)?\.com/api/webhooks)/(?P<secret>[\w/-]+)",
    ),
    Rule(
        ("key=", "sig=", "signature="),
        rf"""(?i:[?&](?:key|sig|[a-z-]{{0,10}}signature))={_LITERAL}(?P<secret>[^\s&'"#]+)""",
    ),
    Rule(
        ("authorization",),
        rf"""(?i:authorization)\\?['"]?[ \t]*+[:=][ \t]*+{_OPEN}(?:[A-Za-z-]{{3,12}} ++)?+"""
        rf"""{_LITERAL}(?P<secret>[^\s'"\\]+)""",
        "authorization",
    ),
    Rule(
        ("bearer ",),
        _START + r"(?i:bearer) ++(?=[\w.~+/-]{0,40}\d)(?P<secret>[\w.~+/=-]{12,})",
        "bearer",
    ),
    Rule(
        ("cookie:",),
        rf"""(?i:cookie):[ \t]*+{_LITERAL}(?P<secret>[^\s'"=]{{1,100}}+=[^\n'"\\]+)""",
        "cookie:",
    ),
    Rule(_ASSIGNED, rf"{_NAME}=(?!=){_VALUE}", _AT_NAME),
    # With spaces or a colon it may be code or prose, so it must be quoted or look the part.
    Rule(
        _ASSIGNED,
        rf"""{_NAME}(?:\\?['"]\]?)?[ \t]*+(?::=?|=>?)[ \t]*+\\?['"](?P<secret>{_QUOTED})""",
        _AT_NAME,
    ),
    Rule(
        _ASSIGNED,
        rf"{_NAME}[ \t]*+[:=][ \t]*+(?=[^\s(\[]{{0,60}}\d)(?=\S{{6}})(?![:=])(?P<secret>{_BARE})",
        _AT_NAME,
    ),
    Rule(
        _ASSIGNED,
        rf"{_START}(?i:(?:x-[a-z-]{{0,30}}|api-|private-)(?:key|token)):[ \t]*+{_VALUE}",
        "x-|api-|private-",
    ),
    Rule(
        _AS_OPTION,
        rf"{_ALONE}--?(?!no-)(?:[\w-]{{0,40}}?{_NAME}|pass)[ \t]++(?!-){_VALUE}",
        _AT_DASH,
    ),
    Rule(
        _AS_OPTION,
        rf"{_START}(?:set|ENV)[ \t]++[\w./:-]{{0,80}}?{_NAME}[ \t]++(?![-=]){_VALUE}",
        r"set\s|env\s",
    ),
    Rule(
        ("curl",),
        _command(r"curl\b") + rf" (?:-[a-zA-Z]{{0,5}}[uU] ?|--(?:proxy-)?user[ =])"
        rf"""{_OPEN}[^\s:'"]{{0,200}}+:{_LITERAL}(?P<secret>[^\s'"]+)""",
        "curl",
    ),
    Rule(("mysql", "mariadb"), _command("(?:mysql|mariadb)") + f" -p{_VALUE}", "mysql|mariadb"),
    Rule(("sshpass",), rf"{_START}sshpass -p ?{_VALUE}", "sshpass"),
    Rule(
        ("login", "mongo"),
        rf"{_LOGIN}(?:(?:(?!{_LOGIN}(?!-p ))[^\n;&|]){{0,300}}? )?-p {_VALUE}",
        "login|mongo",
    ),
    Rule(("redis-cli",), _command(r"redis-cli\b") + f" -a {_VALUE}", "redis-cli"),
    Rule(("pass:",), rf"-(?:pass|passin|passout|password) pass:{_VALUE}"),
    Rule(
        ("--password-stdin", "--with-token"),
        rf"{_START}echo (?:-n )?+{_VALUE}{_OPEN} ?\|{_SAME_COMMAND}--(?:password-stdin|with-token)",
        "echo ",
    ),
]

# A name may go on, as API_KEY_PROD and TOKEN_2 do, unless it then names something about the secret.
_ABOUT = (
    "file|path|dir|url|uri|endpoint|host|port|name|id|type|kind|mode|count|len|length|size|limit"
    "|max|min|budget|usage|ttl|expir[a-z]*|timeout|header|prefix|env|var|field|index|format|hash"
    "|enabled|required|provider|method|user|username|rate|pattern|regex|policy"
    "|label|title|placeholder|glob"
)
_SUFFIX = rf"(?:__?+(?!(?i:(?:{_ABOUT})s?)(?![A-Za-z0-9]))[A-Za-z0-9]{{1,20}}+){{1,6}}"
# In lower case, `token_list` and `secret_santa` are everyday code, unless a stage follows
# or, as in `db_password_replica`, a word comes before.
_STAGE = r"(?i:[_-]?(?:prod(?:uction)?|stag(?:e|ing)|dev|test|live|ci|old|new|admin)|[_-]?\d{1,3})"
_LONG_NAME = (
    r"(?:(?:TOKEN|SECRET|PASS(?:WORD|WD|PHRASE)|CREDENTIALS?|(?i:(?:api|secret|access)_?key)"
    r"|_PAT|_PWD|_password|(?:github|gh|api|auth|access)_token"
    r"|_PASS(?<!FIRST_PASS)(?<!SECOND_PASS)(?<!LAST_PASS)(?<!MULTI_PASS)"
    r"|_KEY(?<!SORT_KEY)(?<!CACHE_KEY)(?<!PRIMARY_KEY)(?<!FOREIGN_KEY)(?<!PARTITION_KEY))"
    rf"\d{{0,3}}{_SUFFIX}|{_NAME}{_STAGE}|PASSWORD(?:{_SUFFIX})?_USER"
    r"|_PW|(?<=;)(?i:pwd)|(?<![\w-])(?:PASS|PW)(?==))"
)
SECRET_NAME = rf"(?:{_NAME}|{_LONG_NAME}|(?i:authorization|cookie))\Z"
_NO_SETTING = r"""(?!\\?['"]?(?:\d{1,5}|(?i:true|false|none|null)|\[\]|\{\})(?![^\s'"\\,;)]))"""

_CONTINUED = r"(?:[^\n;&|\\]|\\[\s\S])"  # one command, even over several lines
_UNMASKED = rf"""(?!{_OPEN}\[REDACTED\](?![^\s'"\\]))"""  # else a second one would be missed
# Programs, and their options that take a secret.
_OPTIONS = {
    ("twine", "psexec"): "-p *+",
    ("uv publish", "poetry publish"): "-[pt] ++",
    ("mysql", "mariadb", "mysqldump"): "-p",
    ("mysqladmin",): "(?:-p|password ++)",
    ("docker login", "podman login"): "-p(?=[^\\s-])",
    ("vault login",): r"(?<=login )(?![^\s=]{0,80}=|-)",
    ("login", "mongosh", "mongodump", "mongorestore"): "-p ++",
    ("redis-cli",): "-a ++",
    ("sqlcmd", "zip", "unzip"): "-P ++",
    ("ldapsearch", "ldapadd", "ldapmodify"): "-w ++",
    ("keytool", "jarsigner"): f"-[a-z]{{3,9}}pass ++{_UNMASKED}",
    ("openssl",): "-k ++",
    ("smbclient",): r"""-U ?['"]?[^\s%]{1,100}+%""",
    ("htpasswd",): r"-[a-zA-Z]{0,4}b[a-zA-Z]{0,4} (?:[^\s;&|>]{1,200}+ ){1,2}(?![\d>|])",
    ("poetry",): r"(?:pypi-token\.\S{1,80}|http-basic\.\S{1,80} \S{1,80}) ++",
    ("secret set",): "(?:-b *+|--body[ =]++|<<< *+)",
    ("curl", "wget"): "--oauth2-bearer ++",
    ("secretsmanager",): "--secret-string[ =]++",
    ("put-parameter", "keyvault secret set"): "--value[ =]++",
    ("curl",): r"""(?:-[uU] *+|--(?:proxy-)?user[ =])['"]?[^\s:'"]{0,200}+:""" + _UNMASKED,
}
_REST_OF_QUOTE = rf"""{_LITERAL}(?P<secret>[^'"\n\\]{{1,300}}+)(?=\\?['"])"""
_GAP = r"[\s\\]{1,40}+"  # between two words of a command
# These commands read a secret from their input.
_READERS = ("gh secret set", "sudo -S", "chpasswd", "secret put", "secret create")
_IDENTIFIED = r"(?i:\bidentified(?: with \w{1,40})? by)"
_SQL = rf"(?:(?i:\bpassword(?: for \S{{1,100}} ?=| = (?=N'))?)|{_IDENTIFIED})(?:\s++|\(|(?<= ))"
_AT_SQL = "password|identified"
# The ids of calls and messages pair what belongs together. Checksums are public.
_NO_ID = r"(?!call|tool|srvtool|function|chatcmpl|msg|resp|sha\d)"
_KEY_WORD = r"(?i:sk|pat|key|tkn|token|secret|pw|o?auth|api|live|private)"
_MIXED = (re.compile(r"[0-9][a-z]++[0-9]"),)
_UNBROKEN = r"(?=[\w.-]{0,60}?[A-Za-z0-9]{16})"  # unlike a UUID or a branch's name
_TOKEN_START = rf"(?:(?<![\w./+-])|(?<=\\[nrt]))(?=[\w.-]{{22}}){_NO_ID}"

# In quotes within quotes, each level doubles the backslashes before a quote.
_DEEP = r'\\{2,31}+"'
MASKED = "[redacted]"  # the one hint that may turn up while a text is being masked
_GOES_ON = r"(?=[\w!@#%^*])"  # A word rarely goes on after a closing quote.

_SECOND = [
    Rule(
        ('\\\\"',),
        rf"(?:{_NAME}|{_LONG_NAME}|(?i:authorization))(?:{_DEEP})?+[ \t]*+[:=][ \t]*+"
        rf'{_DEEP}{_LITERAL}(?P<secret>[^\\"\n]++)',
    ),
    # What was taken for a bare value was only the start of its word: $'…', N'…' or \\\"…
    Rule(
        (MASKED,),
        rf"""\[REDACTED\](?<=[= ]\[REDACTED\])\\?+(?P<piece>['"]){_GOES_ON}(?P<secret>"""
        r"""(?<=\\")[^'"\\\n]++|(?:(?![;&|] )[^'"\\\n])++(?=\\*+(?P=piece)(?![^\s'"\\;,)]))"""
        r"""|[^'"\\\s;&|]++)""",  # a quote that never closes takes no further word
    ),
    Rule(  # a quote within a quoted value
        (MASKED,),
        rf"""\[REDACTED\](?<='\[REDACTED\])(?:'\\''|'"'"'){_GOES_ON}(?P<secret>[^'\n]++)""",
    ),
    Rule(
        ("${",),
        rf"\$\{{(?=\w{{2}})\w{{0,80}}?(?:{_NAME}|{_LONG_NAME}):?[-=]{_LITERAL}"
        r"""(?!['"]{2}|(?:\d{1,5}|(?i:true|false|none|null|no|unset|not set|missing))\})"""
        r"(?P<secret>[^}\n]{1,300}+)\}",
    ),
    Rule(_ASSIGNED, rf"{_LONG_NAME}=(?!=){_NO_SETTING}{_VALUE}", _AT_NAME),
    Rule(
        _ASSIGNED,
        rf"""{_LONG_NAME}(?:\\?['"]\]?)?[ \t]*+(?::=?|=>?)[ \t]*+{_NO_SETTING}"""
        rf"""(?=\\?['"]|(?=[^\s(\[]{{0,60}}\d)[^\s:=]\S{{5}}){_VALUE}""",
        _AT_NAME,
    ),
    Rule(
        _AS_OPTION,
        rf"{_ALONE}(?:--?|(?:set|ENV) )[\w-]{{0,40}}?{_LONG_NAME}"
        rf"[ \t]++(?![-=]){_NO_SETTING}{_VALUE}",
        f"{_AT_DASH}|set |env ",
    ),
    *(
        Rule(
            first_words := tuple(name.split()[0] for name in names),
            _command(rf"(?i:{'|'.join(names).replace(' ', _GAP)})(?:\.exe)?(?=\s)", _CONTINUED)
            + rf"(?<=\s){option}{_VALUE}",
            _any_of(first_words),
        )
        for names, option in _OPTIONS.items()
    ),
    Rule(("create secret",), rf"""--from-literal[ =][\w.-]{{1,80}}={_VALUE}"""),
    Rule(("create secret",), rf"""--from-literal[ =]['"][\w.-]{{1,80}}={_REST_OF_QUOTE}"""),
    Rule(
        ("curl",),
        _command("curl ", _CONTINUED)
        + rf"""(?<=\s)(?:-u ?|--user[ =])['"][^\s:'"]{{1,200}}+:{_REST_OF_QUOTE}""",
        "curl ",
    ),
    Rule(
        tuple(map(str.lower, _READERS)),
        rf"""{_START}(?:echo(?: -n)?|printf(?: ['"]?%s(?:\\n)?['"]?)?) {_VALUE}{_OPEN} ?\| ?"""
        rf"(?:[\w-]{{1,20}} ){{0,2}}(?:{'|'.join(_READERS)})",
        "echo |printf ",
    ),
    Rule(
        ("password", "identified"),
        rf"""{_SQL}(?:'"'"'|'\\''|[EN]?\\?'){_LITERAL}(?P<secret>[^'\s"\\),](?:[^'\n]|''(?=\w))*+)""",
        _AT_SQL,
    ),
    Rule(("password",), rf"{_SQL}\\?\$\\?\$(?P<secret>[^\s$\\]++)", _AT_SQL),
    Rule(("identified",), rf"""{_IDENTIFIED}\s++\\?"{_REST_OF_QUOTE}""", _AT_SQL),
    Rule(("identified",), r"IDENTIFIED BY (?!PASSWORD|RANDOM|VALUES)(?P<secret>\w[\w#$]*+)"),
    # Addresses of databases that are no URLs, and a URL whose password has a slash in it.
    Rule(
        ("jdbc:oracle",),
        rf"jdbc:oracle:\w{{1,8}}:\w{{1,80}}/{_LITERAL}(?P<secret>[^\s@]{{1,200}}+)@",
    ),
    Rule(("@tcp(",), rf""":(?<=\w:){_LITERAL}(?P<secret>[^\s:'"@]{{1,200}}+)@tcp\("""),
    Rule(
        ("://",),
        r"(?:postgres(?:ql)?|mysql|mariadb|mongodb|rediss?|amqps?)(?:\+\w{1,20})?://[\w.-]{0,200}+:"
        rf"""(?!\d{{1,5}}[/,?]){_LITERAL}(?P<secret>[^\s'"@]{{1,300}}+)@""",
    ),
    Rule(
        ("machine ",),
        rf"\bmachine \S{{1,100}}\s+login \S{{1,100}}\s+password {_VALUE}",
        "machine ",
    ),
    Rule(
        ("securestring",),
        rf"""(?i:ConvertTo-SecureString(?: -String)?) (?=\\?['"]){_VALUE}""",
        "convertto-",
    ),
    Rule(("</",), rf"{_NAME}>{_LITERAL}(?P<secret>[^\s<>{{]{{1,2000}}+)</", _AT_NAME),
    Rule(  # a private key, as a program spells it: in several strings
        ("private key",),
        r"PRIVATE KEY-----(?:\[REDACTED\])?+[\s'\"+,]{1,80}+"
        r"(?P<secret>[A-Za-z0-9+/]{40}[A-Za-z0-9+/=\s'\",\\]*+)",
    ),
    Rule(  # a password's hash
        ("$1$", "$2", "$5$", "$6$", "$8$", "$y$", "$apr1$", "$argon2", "$krb5"),
        r"\$(?:[1568y]|2[aby]|apr1|argon2[id]{1,2}|krb5[a-z]{3,5})\$"
        r"(?P<secret>[\w./=,+@:-][\w./$=,+@:-]{20,}+)",
    ),
    # Any word for a secret will do, and any punctuation, before a value that is plainly random.
    Rule(
        _MIXED,
        r"(?i:key|token|secret|password|bearer|(?<![a-z])(?:pat|api))"
        r"""(?:[\s'":=>,(]|\\[n'"]){1,12}+(?P<random>[A-Za-z0-9][\w+/.:~-]{19,}+=*+)""",
        "key|token|secret|password|bearer|pat|api",
    ),
    Rule(
        ("hook", "code="),
        r"(?:https://[\w.-]{1,80}+/(?:hooks|webhook(?:b2)?)/|[?&]code=)(?P<random>[\w/%=@-]{12,}+)",
        r"https://|\?code=|&code=",
    ),
    # Most vendors' tokens are a short prefix and a random rest. A rest in one case may be a
    # commit or a UUID, so it must be longer than those, or the prefix must say what it is.
    Rule(
        _MIXED,
        rf"{_TOKEN_START}(?:[A-Za-z][A-Za-z0-9]{{1,9}}+[_.-]){{1,3}}(?=[\w-]{{32}})"
        r"(?:(?=[\w-]{0,30}[a-z])(?=[\w-]{0,30}[A-Z])|(?=[A-Za-z0-9]{41}))"
        rf"{_UNBROKEN}(?P<random>[\w-]++(?:\.[\w-]{{20,}}+)*+)",
    ),
    Rule(
        _MIXED,
        rf"{_TOKEN_START}(?:[A-Za-z0-9]{{1,10}}+[_-])?{_KEY_WORD}[_-]"
        rf"(?:[a-z]{{1,10}}+[_-])?+{_UNBROKEN}(?P<random>[\w-]{{20,}}+)",
    ),
]

# The third edition reads commands word by word.
_SPACE = r"(?:[ \t]|\\\r?\n){1,40}+"
_IN_QUOTES = r"""(?:'[^'\n]*+'|"(?:[^"\\\n]|\\.)*+"|\\"[^"\n]*+(?<=\\)")"""
_UNQUOTED = r"""(?:\$\([^()\n]{0,200}+\)|[^\s'"`;&|<>()\\]|\\[^\s'"])++"""
_WORD = rf"(?>{_IN_QUOTES}|{_UNQUOTED}(?:(?<=[=$]){_IN_QUOTES})?)"
_WORD_ENDS = r"""(?![^\s'"`;&|<>)\\])"""
_BEGINS = r"(?:(?<![\w.$-])|(?<=\\[nrt]))"
# Any other option is taken to have a value.
_SWITCH = r"--?(?:relogin|verify|no-[\w-]++|raw|quiet|silent|verbose|force|path|stage|[qv])(?!\S)"
_OPTION = rf"(?>{_SWITCH}|--?[\w-]++={_WORD}|--?[\w-]++(?:{_SPACE}(?!-){_WORD})?|--)"
_TO_ARGUMENT = rf"(?:{_SPACE}{_OPTION}){{0,8}}+{_SPACE}(?!-|#|\d>)"
_ARGUMENT = _TO_ARGUMENT + _WORD
_IS_LAST = rf"""(?={_WORD}(?:\\?['"]|{_SPACE}-|[ \t]*+(?:\Z|[\r\n;&|)`#]|\d?[<>])))"""
_SOME_WORDS = rf"(?:{_WORD}{_SPACE}){{0,12}}?"

# Their arguments are patterns, files and messages, in which `login` is a word like any other.
_TEXT_TOOLS = (
    "grep|egrep|rg|ag|sed|awk|jq|tee|cat|head|tail|wc|sort|diff|find|xargs|ls|cp|mv|rm|mkdir|touch"
    "|git|echo|pytest"
)
_SECRETS = r"secrets?(?:[ :]|-tool )"
# These commands and options take a secret from standard input.
_ASKS = "|".join(
    (
        r"login|signin|kinit|su|(?:ch|smb|vnc|k|ht|mk)?passwd|cryptsetup|kubeseal|encrypt_string",
        rf"(?:\w{{1,20}}+[-:])?{_SECRETS}(?:versions )?(?:set|put|add|create|store|import|update)",
        r"create secret|secretsmanager|secret[ :]bulk",
        r"(?:go)?pass insert|keyring set|vercel env add|(?:vault|bao) (?:kv put|write)|bw unlock",
        r"sudo(?: -\w++){0,3} (?:-[a-zA-Z]{0,3}S[a-zA-Z]{0,3}|--stdin)|-pass(?:in|out)? stdin",
        r"--(?:[\w-]{0,20}?(?:pass|token|secret|key)[\w-]{0,20}?-stdin|with-(?:token|api-key))",
        r"--(?:passphrase|password|token)-(?:fd[ =]0|file[ =](?:-|/dev/stdin))|--secret",
    )
)
_READER = (
    rf"(?!(?:{_TEXT_TOOLS})\s){_SOME_WORDS}"
    rf"""(?:ssh {_SOME_WORDS}\\?['"]{_SOME_WORDS})?(?:/[a-z/]{{0,20}}/)?(?:{_ASKS}){_WORD_ENDS}"""
)
_PIPE = r"[\s\\]{0,40}+\|[\s\\]{0,40}+"
_INTO_READER = (
    r"(?: ?\d?>[\w/&]{1,20}+)?"  # a redirection
    r"(?:(?:(?:; ?| && )(?:echo|sleep) [^\n;&|)}]{0,80}+){0,3}+;? ?[)}])?"  # the rest of a group
    rf"(?:{_PIPE}(?:base64|tr|cat)(?:{_SPACE}{_WORD}){{0,3}}+){{0,2}}{_PIPE}{_READER}"
)
# An option of echo, a format of printf, or an answer to a question.
_NO_INPUT = r"""(?:-[neE-]{1,3}|\\?['"]?(?:%[sb]|\\{1,2}[rn]|:)++|['"]?(?i:y|yes|n|no))"""
_INPUT = rf"(?!{_NO_INPUT}{_WORD_ENDS}){_VALUE}"
_EACH_INPUT = rf"(?<!\S){_INPUT}{_OPEN}|{_WORD}"
_HERE = r"""<<-? ?['"]?(?P<end>\w{1,40}+)['"]?"""
# Only lines of one word: the others may be commands, as after `su`.
_HERE_LINES = r"[^\n]{0,300}+(?P<secret>(?:\n[ \t]*+(?!(?P=end)(?!\S))\S++(?![^\n]))++)"
_COMMAND_BEGINS = r"""(?:(?<![^\n;&|('"])|(?<=[;&|] )|(?<=\n )|(?<=then )|(?<=do ))[ \t]{0,20}+"""

# A user's name is a word or a few. What has a digit or is very long may be a token.
_USER = r"(?=[\w.+-]{1,20}+[:@])[A-Za-z][a-z]*+(?:[._+-]?[A-Z]?[a-z]++)*+"
_URL_USER = r"""(?![$<{*%]|\.\.\.)(?P<secret>[^\s/:@'"?#\\]{4,2000}+)"""
# What is no host, path, address or word, but has a digit or a sign among its letters.
_LIKE_A_PASSWORD = (
    r"""(?!['"]?(?:[\w.+@-]{1,200}\.[a-z]{2,12}|[\w.-]{1,200}:\d{1,5}"""
    r"""|(?i:oauth2|base64|sha256)\W?)"""
    rf"""{_WORD_ENDS}|['"]?[.~/]|\S{{0,100}}?(?:://|[a-z]/[a-z]))(?![\w-]{{1,40}}=\w)"""
    r"(?=\S{0,60}?[A-Za-z])(?=\S{0,60}?[\d!@#%^])(?=\S{6})"
)
# The last argument of these commands is a secret, whatever it looks like.
_ENDS_IN_SECRET = {
    ("login",): rf"(?:wandb|cargo|vault|bao|swanlab) login(?!{_TO_ARGUMENT}[\w-]{{1,40}}=\w)",
    ("bw ",): rf"bw (?:unlock|login{_ARGUMENT})",
    ("auth ", "vault"): "snyk auth|vault (?:operator )?unseal",
    ("authtoken", "set-token"): "(?:ngrok |add-)authtoken|set-token",
    ("-cli",): rf"(?:redis|valkey|keydb)-cli{_SPACE}{_SOME_WORDS}(?i:auth)"
    rf"(?:{_ARGUMENT})?",
    ("requirepass", "masterauth"): r"(?:--|(?i:set) )(?:requirepass|masterauth)",
    ("secret",): rf"(?:user-)?{_SECRETS}set(?!{_TO_ARGUMENT}[^\s=]{{1,80}}=){_ARGUMENT}",
    ("--secret",): rf"(?:set|add|put)(?={_SPACE}{_SOME_WORDS}--secret(?![\w-]))"
    rf"(?:{_SPACE}--secret(?!\S))?+{_ARGUMENT}(?:{_SPACE}--secret(?!\S))?+",
}
_NO_AUTH = r"(?!(?:[A-Z_]++|ok|failed|error|required|command|is)\b)"

_LOGIN_NAME = r"[A-Za-z_$][\w.@$\\{}-]{0,80}+"
# The password ends with the quotes around the pair, if there are any.
_PASSWORD = rf"{_LITERAL}(?!//)(?P<secret>(?(quote)[^'\"\n\\]++|{_BARE}))"
_PAIR = rf"""(?P<quote>\\?['"])?+{_LOGIN_NAME}[:,%](?(quote)|{_OPEN}){_PASSWORD}"""
# Programs, and their options that take a name and a password in one word.
_PAIR_OPTIONS = {
    ("http", "https", "xh", "hey"): "-a",
    ("ab",): "-[AP]",
    ("lftp",): "-u",
    ("rpcclient", "smbget", "winexe"): "-U",
}
# After these, `-u a:b` is a user and a group, or a host and a path.
_NO_LOGIN = r"(?:run|exec|create|build|rsync|cp|diff|sort|date|git \w++|chroot)"
# Before an address or a package, a word with a colon may only say what kind of thing follows.
_NO_ACCOUNT = (
    r"""(?<!member[ =])(?<!member[ =]['"])"""
    r"""(?!(?:[A-Z]{1,20}+|npm|jsr|node|github|workspace|patch|file"""
    r"|(?i:mailto|email|sips?|xmpp|acct|from|to|cc|author|group|serviceaccount)):)"
)
_ORACLE = ("sqlplus", "sqlldr", "expdp", "impdp", "rman")
_ORACLE_PAIR = rf"""[A-Za-z][\w$#]{{0,80}}+/{_OPEN}{_LITERAL}(?P<secret>[^\s'"@/;&|<>\\]++)(?!/)"""

_THIRD = [
    Rule(  # piped to a command that asks for a secret
        ("echo ", "printf ", "yes "),
        rf"{_BEGINS}(?:echo|printf|yes)(?P<secret>(?:{_SPACE}(?!\d>){_WORD}){{1,12}}+)"
        rf"(?={_INTO_READER})",
        r"(?:echo|printf|yes) (?=[^|]{0,4000}+\|)",
        each=_EACH_INPUT,
    ),
    # Given as `<<< secret` or in a here-document.
    Rule(("<<<",), rf"{_COMMAND_BEGINS}(?={_READER}){_SOME_WORDS}{_WORD}?<<< *+{_INPUT}"),
    Rule(("<<<",), rf"<<< *+(?={_WORD}(?:{_INTO_READER}|{_SPACE}{_READER})){_INPUT}"),
    Rule(
        (re.compile(r"<<[^\n<]{0,350}+\n[ \t]*+\S++(?![^\n])"), MASKED),
        rf"(?m:^)(?:[^\n]{{0,300}}(?:&&|;))?[ \t]*+"
        rf"(?:(?={_READER})|cat (?=<<\S++{_INTO_READER}))[^\n<;&|]{{0,300}}+{_HERE}{_HERE_LINES}",
        r"(?m)^(?=[^\n<]{0,600}+<<)",
        each=rf"{_LITERAL}(?<!\S)(?P<secret>\S++)",
    ),
    # Given as the user's name: alone, or with a password that is empty or a filler.
    Rule(("://",), rf"://(?:(?<=redis://)|(?<=rediss://)|(?<=nats://)){_URL_USER}@"),
    Rule(("://",), rf"://(?=[A-Za-z_-]{{0,80}}+\d{{1,80}}+[A-Za-z])(?=[^\s@]{{8}}){_URL_USER}:?@"),
    Rule(("://",), rf"(?:http|ws)s?://(?!{_USER}@){_URL_USER}:?@", "http|ws"),
    Rule(
        ("://",),
        rf"https?://(?!{_USER}(?:[_-]?\d{{1,4}})?:|[^\s:]{{0,80}}%40)"
        rf"{_URL_USER}:[^\s/@]{{1,200}}+@",
    ),
    Rule(
        ("curl",),
        _command("curl ", _CONTINUED)
        + rf"(?<=\s)(?:-u ?|--user[ =]){_OPEN}(?!{_USER}:){_URL_USER}:{_WORD_ENDS}",
        "curl ",
    ),
    Rule(  # every NAME=value that is given to a store of secrets
        ("secret", "kv "),
        rf"(?:{_SECRETS}(?:set|put|add|create|update)|kv (?:put|patch)|write(?= secret/))"
        rf"(?P<secret>(?:{_SPACE}{_WORD})++)",
        "secret|kv |write ",
        each=rf"""(?<!\S)(?P<quote>\\?['"])?+\w[\w.:-]{{0,80}}+=(?![@-](?!\S)|@[\w./-]++(?!\S))"""
        rf"""(?P<inner>\$?\\?['"])?+{_LITERAL}(?P<secret>(?(inner)(?:{_QUOTED})|"""
        rf"""(?(quote)[^'"\n\\]++|{_BARE}))){_OPEN}|{_WORD}""",
    ),
    *(
        Rule(hints, rf"{_BEGINS}(?:{command}){_TO_ARGUMENT}{_IS_LAST}{_VALUE}")
        for hints, command in _ENDS_IN_SECRET.items()
    ),
    Rule(  # after another program's `login`, the last word may as well be a host or a profile
        ("login", "signin", "auth ", "--secret"),
        rf"{_BEGINS}(?:{_TEXT_TOOLS})(?:{_SPACE}{_WORD}){{1,12}}+"
        rf"""|(?:(?<=\S )|(?<=['"]))(?:login|signin|auth|LOGIN|--secret)(?:{_ARGUMENT})?"""
        rf"{_TO_ARGUMENT}{_IS_LAST}{_LIKE_A_PASSWORD}{_VALUE}",
    ),
    Rule(  # a line of Redis's or SMTP's protocol
        ("auth ",),
        r"""(?:(?<![^\n'"])|(?<=\\n)|(?<=echo )|(?<=HELLO \d ))"""
        r"(?:AUTH|auth(?=[^\n|]{1,200}+\| ?(?:nc|ncat|telnet|\w{1,9}-cli)\b)) (?:[\w.@-]{1,80}+ )?"
        rf"""{_NO_AUTH}{_OPEN}{_LITERAL}(?P<secret>[^\s'"\\;&|]++)(?=\Z|[\r\n'"\\]| ?\|)""",
        "auth ",
    ),
    Rule(  # The remaining rules find a name and a password in one word.
        (" -u", "-user", "-cred", "auth ", "auth=", "-login"),
        rf"{_BEGINS}{_NO_LOGIN}(?:{_SPACE}(?!-u|--user){_OPTION}){{0,30}}+{_SPACE}(?:-u|--user)"
        r"|(?<!\S)(?:-u|--?(?:[a-z]{1,12}-){0,2}"
        r"(?:user(?:name|pass)?|cred(?:s|entials?)?|auth|login)|--[a-z]{1,12}Auth)"
        rf"[ =](?=[^\s:]{{1,90}}:){_PAIR}",
    ),
    *(
        Rule(
            tuple(f"{name} " for name in names),
            rf"{_BEGINS}(?:{_any_of(names)}){_SPACE}{_SOME_WORDS}{option} ?{_PAIR}",
            _any_of(tuple(f"{name} " for name in names)),
        )
        for names, option in _PAIR_OPTIONS.items()
    ),
    Rule(
        ("base64",),
        rf"(?:echo(?: -n)?|printf(?: \S?%s\S?)?) (?={_WORD}{_PIPE}base64(?! -d| --d))"
        rf"(?=[^\s:]{{1,90}}:\S){_PAIR}",
    ),
    Rule(("<<<",), rf"base64 (?:-w ?0 )?<<< *+(?=[^\s:]{{1,90}}:\S){_PAIR}"),
    Rule(
        ("@",),
        rf"""(?<![^\s'"=]){_NO_ACCOUNT}(?:\w{{1,40}}+/)?[A-Za-z][\w.-]{{0,80}}+:{_LITERAL}"""
        r"""(?P<secret>[^\s'"@/:\\{(]{1,200}+)@"""
        r"(?=(?!sha\d|v\d|latest|next)[A-Za-z]|(?:\d{1,3}\.){3}\d)",
    ),
    Rule(
        _ORACLE,
        rf"{_BEGINS}(?:{_any_of(_ORACLE)})(?P<secret>(?:{_SPACE}{_WORD}){{1,12}}+)",
        _any_of(_ORACLE),
        each=rf"(?<!\S)(?i:userid=)?{_OPEN}{_ORACLE_PAIR}",
    ),
    Rule(
        ("@", "as sys", "file=", "userid="),
        rf"{_BEGINS}(?:(?i:conn(?:ect)?)|sql|exp|imp) "
        rf"(?:userid=|(?=\S{{1,200}}@|\S{{1,200}} (?i:as sys|(?:par)?file=))){_ORACLE_PAIR}",
        "conn|sql |exp |imp ",
    ),
]

EDITIONS = (_FIRST, _SECOND, _THIRD)
