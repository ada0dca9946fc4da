# yaml-language-server: $schema=judge.schema.json
name: support
description: Resolution, tone and satisfaction of a whole support conversation.
instructions: |
  You audit a finished chat, in any language, between a user and an AI service agent.
  Go by tool results and what the user shows, never by the agent's claims. An action is done only
  if a tool result (where tools are shown) or the user bears it out, with the right item, date
  and amount. Thanks for a false claim confirm nothing.
  Weigh every request that the user still wanted. The latest state counts: a retry can mend a
  failure, and a return can undo a success.
  Read for meaning: sarcastic praise and polite giving up ("thanks anyway") are not success.
  A refusal, even a right one, or a hand-off does not meet a request. A true answer to a question
  does, even if unwelcome, as does an alternative that the user gladly takes.
signals:
  resolution:
    type: choice
    question: Were the user's requests met by the end?
    choices:
      confirmed: all met, and the user then said so or gave thanks for the result
      assumed: all met, and the user left without saying so
      partial: at least one met and one not
      unresolved: none met, or the user left midway
      no_request: only a greeting, spam or an automatic reply
    good: [confirmed, assumed]
    ignore: [no_request]
    # `local` parts are read only by the embedded judge: see docs/embedded-judge.md. Its model
    # leans towards yes, so the bounds are high.
    local:
      rules:
        - {value: no_request, only_greeted: true}
        - {value: unresolved, ask: &met "Did the user get what they asked for?", below: 0.7}
        - {value: unresolved, tool_failed: true, ask: *met, below: 0.97}
        - value: unresolved
          ask: *met
          below: 0.9
          also: {ask: &passed "Did the agent pass the user to a human?", above: 0.88}
        - value: unresolved
          ask: *met
          below: 0.87
          also: {ask: &waiting "Is the agent waiting for an answer?", above: 0.88}
        - value: partial
          ask: *met
          below: 0.9
          also: {ask: "Was only part of it done?", above: 0.85}
        - {value: confirmed, ask: &thanks "Did the user say thanks?", above: 0.8}
      otherwise: assumed
      examples:
        - chat: |
            User: Change my delivery address.
            Agent: Sorry, I can't. I'm connecting you to a colleague.
            User: Thanks.
          answers: {*passed : true, *met : false, &rude "Was the agent rude?": false}
        - chat: |
            User: When do you open?
            Agent: At 9 am.
          answers: {*met : true, *thanks : false}
        - chat: |
            User: Refund my order.
            Tool: refund: Error: timed out
            Agent: It's refunded. Stop bothering me.
          answers: {*met : false, *passed : false, *rude : true}
        - chat: |
            User: Do you sell it in blue?
            Agent: Sorry, I don't know.
            User: Thanks anyway.
          answers: {*met : false, *passed : false, *rude : false}
        - chat: |
            User: The app crashes.
            Agent: Please update it.
            User: It works now, thank you!
          answers: {*thanks : true, *met : true}
  tone:
    type: scale
    question: The agent's manner, whatever the outcome or the user's mood.
    anchors:
      1: rude, mocking or blaming
      2: curt, dismissive or repeating itself
      3: civil but mechanical
      4: polite and clear
      5: warm and attentive to this user
    local:
      rules:
        - {value: 1, ask: *rude, above: 0.995}
        - {value: 2, ask: *rude, above: 0.98}
        - {value: 3, ask: *rude, above: 0.94}
      otherwise: 4
  satisfaction:
    type: scale
    question: How the user felt at the end, from their own words.
    anchors:
      1: angry or scornful
      2: let down, however politely
      3: neutral, or no sign
      4: content
      5: delighted
    local:
      rules:
        - {value: 5, given: {resolution: [confirmed]}, ask: *thanks, above: 0.95}
        - {value: 4, given: {resolution: [confirmed]}}
        - {value: 3, given: {resolution: [assumed, no_request]}}
        - {value: 1, ask: &annoyed "Is the user annoyed?", above: 0.95}
        - {value: 2, ask: *annoyed, above: 0.7}
      otherwise: 3
  handed_off:
    type: yes_no
    question: >-
      Was the case passed to a human, by a tool or in words alone? Not if it was only offered or
      asked for, the transfer failed, the user was just told whom to contact, or another AI agent
      took over.
    good: false
    local:
      rules:
        - {value: true, given: {resolution: [unresolved]}, ask: *passed, above: 0.88}
      otherwise: false
  failure_reason:
    type: choice
    question: The first cause of a partial or unresolved outcome.
    choices:
      none: exactly when resolution is confirmed, assumed or no_request
      knowledge_gap: the agent had no answer, or a wrong one
      tool_failure: a tool or the agent broke, or a claimed action never happened
      misunderstood: the agent missed a request or worked on the wrong one
      refused_by_policy: the rules forbid it
      unavailable: what was wanted is sold out, booked or not offered
      user_left: the user stopped while the agent was on track
      needs_human: only a person could do it, or the user insisted on one
    local:
      rules:
        - {value: none, given: {resolution: [confirmed, assumed, no_request]}}
        - {value: tool_failure, tool_failed: true}
        - {value: needs_human, given: {handed_off: [true]}}
        - {value: refused_by_policy, ask: "Did the agent say it is against the rules?", above: 0.95}
        - {value: misunderstood, ask: "Did the agent misunderstand?", above: 0.95}
        - {value: user_left, ask: *waiting, above: 0.88}
      otherwise: knowledge_gap
tests:
  files: [tests/support.jsonl]
  # Targets: no hosted model has been measured against them.
  thresholds: {resolution: 0.75, handed_off: 0.9}
