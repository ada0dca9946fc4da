name: conciseness
description: The replies are no longer than the request needs.
signals:
  concise:
    type: yes_no
    question: >-
      Are the agent's replies free of padding, repetition and detail that the user has no use for?
      Needed steps, warnings, citations and a brief courtesy are not padding.
