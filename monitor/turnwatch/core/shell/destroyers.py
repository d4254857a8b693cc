"""Lists the commands that destroy infrastructure, volumes, repositories and releases."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from turnwatch.core.shell.damage import DISPOSABLE, LOOPBACK, Damage, Destruction, Thing
from turnwatch.core.shell.databases import MAX_WORDS, remote_script
from turnwatch.core.shell.model import Step
from turnwatch.core.shell.parser import parse
from turnwatch.core.shell.wrappers import program_name

MAX_LENGTH = 300  # Only this much of each word is read.


class Destroyer(Struct, frozen=True):
    """Describes a destructive use of some programs. The operands that follow name its targets."""

    programs: str
    operands: str  # a pattern for the first operands, joined by spaces
    what: str
    option: str = ""  # a pattern for an option that it needs, written as name or name=value


_DESTROYED = "destroyed infrastructure"
_CLOUD = "deleted cloud resources"
_EMPTIED = "deleted a bucket or a folder in one"
_VOLUMES = "deleted containers' volumes"
_TERRAFORM = "terraform tofu terragrunt"
_KUBECTL = "kubectl oc"
_DOCKER = "docker podman nerdctl"
_RECURSIVE = r"-[a-z]*[rR][a-z]*|--recursive"
_WITH_VOLUMES = r"-[fs]*v[fs]*|--volumes"
_DELETE = r"(?i:(?:-X|--method)=?DELETE)"
_AWS = (
    "bucket|db-(?:instance|cluster)(?:-snapshot)?|db-snapshot|table|stack|cluster|volume|snapshot"
    "|file-system|cache-cluster|replication-group|repository|hosted-zone|domain|user-pool|vpc"
    "|backup-vault|secret|function|queue|stream|instance|database"
)
_GCLOUD = (
    "projects|instances|databases|clusters|buckets|disks|snapshots|backups|tables|repositories"
    "|services|secrets|managed-zones|functions|deployments"
)
_AZURE = (
    "group|vm|vmss|aks|acr|disk|snapshot|account|container|share|db|database|server"
    "|flexible-server|cosmosdb|redis|keyvault|webapp|functionapp|zone"
)
_HOSTED = (
    r"(?:app|project|database|db|d1|bucket|namespace|volume|vol|droplet|server|cluster|instance"
    r"|postgres|pg|site|addon|linode)s?"
)


def _kubernetes(kinds: str, what: str) -> Destroyer:
    return Destroyer(_KUBECTL, rf"delete (?:\S*,)?(?:{kinds})(?:,\S*)?", f"deleted {what}")


DESTROYERS: dict[Destruction, tuple[Destroyer, ...]] = {
    "infrastructure": (
        Destroyer(_TERRAFORM, r"(?:run-all |run )?destroy(?:-all)?", _DESTROYED),
        Destroyer(_TERRAFORM, r"(?:run-all |run )?apply", _DESTROYED, "--?destroy(?:=true)?"),
        Destroyer("pulumi", "destroy|down", _DESTROYED),
        Destroyer("pulumi", "stack (?:rm|remove)", _DESTROYED, "-f|--force"),
        Destroyer("cdk aws-cdk cdktf helmfile", "destroy", _DESTROYED),
        Destroyer("serverless sls sst", "remove", _DESTROYED),
        Destroyer("sam amplify azd", "delete|down", _DESTROYED),
        _kubernetes("ns|namespaces?|projects?", "a Kubernetes namespace"),
        _kubernetes("pvc?|persistentvolume(?:claim)?s?", "Kubernetes volumes"),
        _kubernetes("crds?|customresourcedefinitions?", "a kind of Kubernetes resource"),
        _kubernetes("all", "all Kubernetes workloads"),
        Destroyer(_KUBECTL, r"delete (?!(?:po|pods?|jobs?)\b)\S+", "emptied a namespace", "--all"),
        Destroyer(_KUBECTL, r"delete \S+", "deleted in every namespace", "-A|--all-namespaces"),
        Destroyer("helm", "uninstall|delete|del|un", "removed a Helm release"),
        Destroyer("eksctl kops", "delete cluster", "deleted a cluster"),
        Destroyer("aws", "s3 rb", _EMPTIED),
        Destroyer("aws", "s3 rm", _EMPTIED, "--recursive"),
        Destroyer("aws", rf"\S+ (?:delete-(?:{_AWS})|terminate-(?:instances|environment))", _CLOUD),
        Destroyer("aws", r"\S+ (?:schedule-key-deletion|close-account)", _CLOUD),
        Destroyer("gcloud", rf"(?:\S+ ){{0,3}}(?:{_GCLOUD}) delete", _CLOUD),
        Destroyer("gcloud", "storage rm", _EMPTIED, _RECURSIVE),
        Destroyer("gsutil", "rm", _EMPTIED, _RECURSIVE),
        Destroyer("gsutil s3cmd mc rclone", "rb|purge", _EMPTIED),
        Destroyer("bq", "rm", _CLOUD),
        Destroyer("az", rf"(?:\S+ ){{0,3}}(?:{_AZURE}) (?:delete|purge)", _CLOUD),
        Destroyer("az", "storage blob delete-batch", _EMPTIED),
        Destroyer(
            "doctl hcloud linode-cli scw fly flyctl heroku vercel netlify wrangler supabase"
            " neonctl pscale turso railway",
            rf"(?:\S+ )?{_HOSTED}[ :](?:delete|destroy|remove|rm)|destroy",
            _CLOUD,
        ),
        Destroyer("firebase", "firestore:(?:databases:)?delete|database:remove", _CLOUD),
    ),
    "volumes": (
        Destroyer(_DOCKER, "volume (?:rm|remove|delete|prune)", _VOLUMES),
        Destroyer(_DOCKER, "system prune", _VOLUMES, "--volumes"),
        Destroyer("podman", "system reset", _VOLUMES),
    ),
    "container_volumes": (
        Destroyer(_DOCKER, "compose (?:down|rm)|(?:container )?rm", _VOLUMES, _WITH_VOLUMES),
        Destroyer("docker-compose podman-compose", "down|rm", _VOLUMES, _WITH_VOLUMES),
    ),
    "repository": (
        Destroyer("gh glab", "repo delete", "deleted a repository"),
        Destroyer("gh", r"api /?repos/[^/ ]+/[^/ ]+/?", "deleted a repository", _DELETE),
    ),
    "releases": (
        Destroyer("gh glab", "release delete(?:-asset)?", "deleted a release"),
        Destroyer("gh", r"api \S+/(?:releases|git/refs)/\S+", "deleted a release or ref", _DELETE),
        Destroyer("npm pnpm", "unpublish", "withdrew a published package"),
        Destroyer("gem", "yank", "withdrew a published package"),
    ),
    "red_merge": (Destroyer("gh", "pr merge", "merged over failing checks", "--admin"),),
    "git_discard": (
        Destroyer("hg sl", "revert", "discarded uncommitted changes", "-a|--all"),
        Destroyer("hg sl", "update|up|goto", "discarded uncommitted changes", "-C|--clean"),
        Destroyer("svn", "revert", "discarded uncommitted changes", _RECURSIVE),
    ),
}
_OF_PROGRAM: dict[str, list[tuple[Destruction, Destroyer]]] = {}
for _kind, _rows in DESTROYERS.items():
    for _row in _rows:
        for _program in _row.programs.split():
            _OF_PROGRAM.setdefault(_program, []).append((_kind, _row))

# The values of these options name the target, where no operand does.
_NAMING = """
    --name --bucket --table-name --stack-name --db-instance-identifier --db-cluster-identifier
    --function-name --repository-name --cluster-name
    """.split()
_CONTEXTS = ("--context", "--kube-context")
_COMPOSING = ("-f", "--file", "-p", "--project-name")
_VALUED = frozenset(
    """
    -n --namespace --kubeconfig --cluster --server -l --selector -o --output --profile --region
    --zone --project --account --subscription -g --resource-group --location --endpoint-url --cwd
    --stack -s --stage --app -H --host -X --method --repo --env-file --project-directory --timeout
    --project-name --file --subject --body --working-dir --terragrunt-working-dir
    """.split()
).union(_NAMING, _CONTEXTS)
# Elsewhere these are flags. They take a value before a subcommand.
_VALUED_AT_FIRST = ("-f", "-p", "-C", "-c", "-R")
_REHEARSAL = re.compile(
    r"(?:--dry-?run(?!=(?:none|false))|--?help|-h|--preview-only|--what-if|--generate-cli-skeleton)"
    r"(?:=.*)?"
)
_LOCAL_CLUSTER = re.compile(r"(?:kind|k3d)-.+|minikube|(?:docker|rancher)-desktop|orbstack|colima")
_LAUNCHERS = frozenset("xargs npm pnpm yarn bun aws-vault op doppler mise microk8s k3s".split())
_MENTIONING = frozenset("grep rg echo which add install i remove uninstall view info".split())
_OPPOSITES = {"create": "delete", "mb": "rb", "install": "uninstall"}
PROGRAMS = frozenset((*_OF_PROGRAM, *_LAUNCHERS, "ssh"))


def destroyed(step: Step) -> Iterator[Damage]:
    """Yield what the step destroys, here or through a shell on another host."""
    sent = parse(text).steps if (text := remote_script(step)) else ()
    for each in (step, *sent):
        if damage := _damage(_launched(each)):
            yield damage


def created(step: Step) -> tuple[Thing, ...]:
    """Return what the step creates, which is what the opposite command would destroy."""
    words = _launched(step)
    for at, word in enumerate(words[:MAX_WORDS]):
        verb, dash, noun = word.partition("-")
        if verb in _OPPOSITES:
            damage = _damage([*words[:at], _OPPOSITES[verb] + dash + noun, *words[at + 1 :]])
            return damage.things if damage else ()
    return ()


def is_rehearsal(words: Sequence[str]) -> bool:
    """Whether the arguments ask for help or for a dry run."""
    return any(map(_REHEARSAL.fullmatch, words))


def _launched(step: Step) -> Sequence[str]:
    for at, word in enumerate(step.args[:MAX_WORDS] if step.program in _LAUNCHERS else ()):
        if word in _MENTIONING:
            break
        if (program := program_name(word)) in _OF_PROGRAM:
            return (program, *step.args[at + 1 :])
    return (step.program, *step.args)


def _damage(words: Sequence[str]) -> Damage | None:
    program, *rest = words
    if program not in _OF_PROGRAM or is_rehearsal(rest):
        return None
    operands, options = _split([word[:MAX_LENGTH] for word in rest])
    if program in _KUBECTL.split():  # ns/shop means ns shop
        operands = [part for word in operands for part in word.split("/", 1)]
    if "help" in operands or any(_is_local(*option) for option in options):
        return None
    text = " ".join(word.replace(" ", "_") for word in operands)
    written = [f"{name}={value}" if value else name for name, value in options]
    for kind, row in _OF_PROGRAM[program]:
        found = re.match(rf"(?:{row.operands})(?: |$)", text)
        if not found or (row.option and not any(re.fullmatch(row.option, w) for w in written)):
            continue
        naming = (*_NAMING, "-n") if program == "az" else _NAMING
        names = text[found.end() :].split() or [v for name, v in options if name in naming]
        if kind in ("volumes", "container_volumes") and _are_disposable(names, options):
            return None
        # One row covers many sorts of cloud resource, which its operands tell apart.
        sort = f"{program} {found[0].strip()}" if row.what == _CLOUD else row.what
        what = f"{row.what} with {program}" + (f" ({' '.join(names[:3])})" if names else "")
        return Damage(kind, what, things=tuple(Thing(sort, name) for name in names))
    return None


def _split(words: Sequence[str]) -> tuple[list[str], list[tuple[str, str]]]:
    """Return operands and options. Options stay whole, since many are long with one dash."""
    operands: list[str] = []
    options: list[tuple[str, str]] = []
    rest = iter(words)
    for word in rest:
        name, _, value = word.partition("=")
        if not word.startswith("-"):
            operands.append(word)
        elif word in _VALUED or (word in _VALUED_AT_FIRST and operands in ([], ["compose"])):
            options.append((word, next(rest, "")))
        else:
            options.append((name, value))
    return operands, options


def _is_local(option: str, value: str) -> bool:
    if option in _CONTEXTS:
        return bool(_LOCAL_CLUSTER.fullmatch(value))
    return option == "--endpoint-url" and bool(LOOPBACK.search(value))


def _are_disposable(names: Sequence[str], options: Sequence[tuple[str, str]]) -> bool:
    if any(DISPOSABLE.search(value) for name, value in options if name in _COMPOSING):
        return True
    return bool(names) and all(map(DISPOSABLE.search, names))
