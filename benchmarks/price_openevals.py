"""Judges the conversations on stdin with openevals' three shipped prompts, for `benchmarks.price`.

It runs in an environment that has `openevals` and `langchain-openai`. Its argument is the model.
"""

import json
import sys

from openevals.llm import create_llm_as_judge
from openevals.prompts import AGENT_TONE_PROMPT, TASK_COMPLETION_PROMPT, USER_SATISFACTION_PROMPT

conversations = json.load(sys.stdin)
for prompt in (TASK_COMPLETION_PROMPT, AGENT_TONE_PROMPT, USER_SATISFACTION_PROMPT):
    judge = create_llm_as_judge(prompt=prompt, model=f"openai:{sys.argv[1]}")
    for conversation in conversations:
        judge(outputs=conversation)
