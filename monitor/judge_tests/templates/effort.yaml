# yaml-language-server: $schema=judge.schema.json
#
# These signals join those of the shipped `support` judge in its one call, and appear in reports
# and metrics. Edit them, or delete this file.
name: effort
description: How hard the user had to work.
signals:
  had_to_repeat:
    type: yes_no
    question: >-
      Did the user have to say again something that they had already told the agent? Confirming
      an action or adding a new detail is not repeating.
    good: false
  # To add a signal, give it a name, a type (yes_no, choice or scale) and a question. Then label
  # some conversations with that name, and give it a threshold below.
  #
  # refund:
  #   type: choice
  #   question: What came of the user's request for a refund?
  #   choices:
  #     granted: a tool result shows that it was paid
  #     declined: it was refused, or never paid
  #     not_asked: the user asked for none
  #   good: [granted]
  #   ignore: [not_asked]
tests:
  # A model invented and labelled these few. Replace them with your own conversations.
  files: [tests/effort.jsonl]
  # `monitor judges test` fails below these accuracies.
  thresholds:
    had_to_repeat: 0.8
