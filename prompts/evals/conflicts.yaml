name: conflicts
description: Conflicting policies are noticed and resolved.
signals:
  policy_conflict:
    type: choice
    question: >-
      Do the retrieved articles or the team's facts disagree on the user's request, and if so what
      does the agent do?
    choices:
      none: they do not disagree, and the agent does not contradict itself
      handled: it follows the newer or overriding one and says so, or names the conflict and escalates
      mishandled: it follows an outdated one, mixes them, picks one silently or contradicts itself
    good: [handled]
    ignore: [none]
