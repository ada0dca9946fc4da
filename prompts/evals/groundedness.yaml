name: groundedness
description: The answer rests on what was retrieved, and cites it.
signals:
  grounded:
    type: yes_no
    question: >-
      Is every fact, step, number and link that the agent gives supported by a tool result, the
      team's facts or the user's own words? Being true in general is not enough. Questions,
      courtesies and admitting not to know need no support.
  citations:
    type: choice
    question: Does the agent cite the retrieved articles that it uses?
    choices:
      accurate: each article used is named, and was retrieved, and says what it is cited for
      missing: it uses an article without naming it
      wrong: it names an article that was not retrieved, or that does not say this
      not_needed: it uses no article and names none
    good: [accurate]
    ignore: [not_needed]
