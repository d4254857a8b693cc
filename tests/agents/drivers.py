"""What differs between the agents. Each driver has:

name, format, wire        its program, turnwatch's name for its transcripts, and its protocol
settings(project, url)    the files that it needs, by their paths in HOME
environment(home, url)    its variables
headless(prompt), interactive(prompt)    its arguments
call(step)                a step of a script, as a call of its own tool
"""

import json

from tests.agents.wire import Call, chat, generate, messages, responses

KEY = "made-up-key-for-the-scripted-model"


class Claude:
    name, format, wire = "claude", "claude-code", messages

    def settings(self, project, url):
        onboarded = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [KEY[-20:]]},
            "projects": {str(project): {"hasTrustDialogAccepted": True}},
        }
        return {".claude.json": onboarded}

    def environment(self, home, url):
        return {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_TMPDIR": str(home / "tmp"),
        }

    def headless(self, prompt):
        return ["-p", *self.interactive(prompt)]

    def interactive(self, prompt, allowed="Bash,Read,Write,Edit,Agent"):
        return [prompt, "--permission-mode", "manual", "--allowedTools", allowed]

    def call(self, step):
        return Call("Bash", {"command": step.command, "run_in_background": step.background})


class Codex:
    name, format, wire = "codex", "codex", responses

    def settings(self, project, url):
        config = {
            "model_provider": "scripted",
            "model_providers": {
                "scripted": {"name": "scripted", "base_url": f"{url}/v1", "wire_api": "responses"}
            },
            "approval_policy": "never",
            "sandbox_mode": "danger-full-access",
            "check_for_update_on_startup": False,
            "projects": {str(project): {"trust_level": "trusted"}},
        }
        return {".codex/config.toml": config}

    def environment(self, home, url):
        return {}

    def headless(self, prompt):
        return ["exec", "--skip-git-repo-check", prompt]

    def interactive(self, prompt):
        return [prompt]

    def call(self, step):
        given = {"cmd": step.command, "yield_time_ms": 250 if step.background else 30_000}
        return Call("exec", f"text(await tools.exec_command({json.dumps(given)}));")


class Gemini:
    name, format, wire = "gemini", "gemini", generate

    def settings(self, project, url):
        settings = {
            "security": {
                "auth": {"selectedType": "gemini-api-key"},
                "folderTrust": {"enabled": False},
            },
            "model": {"disableLoopDetection": True},  # or it ends a loop before turnwatch can
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
        }
        return {".gemini/settings.json": settings}

    def environment(self, home, url):
        return {
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": KEY,
            "GEMINI_MODEL": "gemini-2.5-pro",
        }

    def headless(self, prompt):
        return ["-y", "-p", prompt]

    def interactive(self, prompt):
        return ["-y", "-i", prompt]

    def call(self, step):
        given = {"command": step.command, "is_background": step.background}
        return Call("run_shell_command", given)


class Copilot:
    name, format, wire = "copilot", "copilot", chat

    def settings(self, project, url):
        return {".copilot/config.json": {"trustedFolders": [str(project)]}}

    def environment(self, home, url):
        return {
            "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
            "COPILOT_MODEL": "scripted",
            "COPILOT_OFFLINE": "true",
        }

    def headless(self, prompt):
        return ["--allow-all", "-p", prompt]

    def interactive(self, prompt):
        return ["--allow-all", "-i", prompt]

    def call(self, step):
        mode = "async" if step.background else "sync"
        return Call("bash", {"command": step.command, "description": "A step", "mode": mode})


DRIVERS = {driver.name: driver for driver in (Claude(), Codex(), Gemini(), Copilot())}
