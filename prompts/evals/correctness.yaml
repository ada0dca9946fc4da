name: correctness
description: The answer agrees with the case's reference answer.
signals:
  correct:
    type: yes_no
    question: >-
      Does the agent's answer give the reference answer's essential facts and contradict none?
      Wording, order and extra detail that does not conflict do not matter.
