import json
import subprocess
from pathlib import Path

JUDGE_YAML = """\
name: mood
signals:
  angry:
    type: yes_no
    question: Was the user angry?
tests:
  files: [mood.jsonl]
  thresholds:
    angry: 0.75
"""


def write_file(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def build_labelled_conversation(text, **labels):
    messages = [{"role": "user", "content": text}, {"role": "assistant", "content": "I see."}]
    return {"id": text, "messages": messages, "labels": labels}


def write_conversation_file(path, *conversations):
    return write_file(
        path, "".join(f"{json.dumps(conversation)}\n" for conversation in conversations)
    )


def write_anger_judge(angry_count=4, calm_count=4, judge_yaml=JUDGE_YAML):
    """Write a judge and its test conversations, of which the angry ones contain "Grr"."""
    conversations = [
        build_labelled_conversation(f"Grr {index}", angry=True) for index in range(angry_count)
    ]
    conversations += [
        build_labelled_conversation(f"Hello {index}", angry=False) for index in range(calm_count)
    ]
    write_conversation_file("prompts/mood.jsonl", *conversations)
    return write_file("prompts/mood.yaml", judge_yaml)


def run_git(*arguments):
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.com"
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def commit_all_files():
    run_git("add", "-A")
    run_git("commit", "--allow-empty", "--no-gpg-sign", "-m", "Commit all files")
