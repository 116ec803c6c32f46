"""A MkDocs hook that fills commands.md from the command's own help."""

import subprocess
import sys

from riskcert.cli.application import COMMAND_MODULES

PLACEHOLDER = "<!-- commands -->"


def format_command(name: str) -> str:
    command = [sys.executable, "-m", "riskcert", name, "--help"]
    help_text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return f"## riskcert {name}\n\n```text\n{help_text}```\n"


def on_page_markdown(markdown: str, **_: object) -> str:
    if PLACEHOLDER not in markdown:
        return markdown
    return markdown.replace(PLACEHOLDER, "\n".join(map(format_command, COMMAND_MODULES)))
