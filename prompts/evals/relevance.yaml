name: relevance
description: The replies address what the user asked.
signals:
  relevant:
    type: yes_no
    question: >-
      Do the agent's replies address what the user actually asked, and not a neighbouring topic?
      A fitting question back, or a reasoned refusal, is relevant.
