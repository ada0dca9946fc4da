# yaml-language-server: $schema=judge.schema.json
name: support
description: Resolution, agent errors, tone and satisfaction of a whole support conversation.
# Keep the whole rubric above 1,024 tokens, the shortest prefix that providers cache.
instructions: |
  You audit a finished chat, in any language, between a user and an AI service agent.
  Go by tool results and what the user shows, never by the agent's claims. An action is done only
  if a tool result (where tools are shown) or the user bears it out, with the right item, date
  and amount. Thanks for a false claim confirm nothing. Queued, pending or waitlisted is not done,
  unless that is what was asked for. An error that says the wanted state already holds is no failure.
  Weigh every request that the user came for or added, but not an aside: small talk or a passing
  side question does not decide the outcome. A request that the user replaced with another, or
  dropped while the rest were met, no longer counts. If the user dropped their only request, it
  was not met. The latest state counts: a retry can mend a failure, and a return can undo a success.
  Read for meaning: sarcastic praise and polite giving up ("thanks anyway") are not success.
  A refusal, even a right one, or a hand-off does not meet a request. A true answer to a question
  does, even if unwelcome, as does an alternative that the user gladly takes.
  Where facts from the agent's team are given, hold the agent's answers and actions to them. Do not
  assume a rule that neither they nor the chat state.
  A request that ends in the agent's question about it, an error or no reply at all was not met,
  but a closing offer of more help is no open question. Where the agent gives instructions that
  only the user can try, take them as meeting the request unless the user or a tool says otherwise.
  Where part of the chat is left out or unreadable, judge what is shown, and do not count the gap
  as the agent's error.
  Answer each question by itself: a polite agent can fail, a rude one can succeed, and a pleased
  user can have been misled.
signals:
  resolution:
    type: choice
    question: Were the user's requests met by the end?
    choices:
      confirmed: all met, and the user then said so or gave thanks for the result
      assumed: all met, and the user left without saying so
      partial: at least one real request met and one not; a mere step towards a request is not one
      unresolved: none met, or only an aside, or the user left midway
      no_request: only a greeting, spam or an automatic reply
    good: [confirmed, assumed]
    ignore: [no_request]
    # `local` parts are read only by the embedded judge: see docs/reference/embedded-judge.md. Its model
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
        - {value: confirmed, ask: &thanks "Did the user say thanks?", above: 0.7}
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
  agent_error:
    type: yes_no
    question: >-
      Did the agent itself make an error that still stood at the end, whether or not the user
      noticed? That is a claim that the tool results contradict or, where tools are shown, do not
      support, or a wrong action: the wrong item, date or amount, one that the user did not ask for
      or had called off, one that the team's facts forbid, or a charge that was not disclosed. Not a
      tool failure that it reported truthfully, a refusal, an admitted lack of an answer, bad
      manners, or a slip that it fully put right.
    good: false
    # The embedded judge reads no successful tool results.
    embedded: false
  tone:
    type: scale
    question: The agent's manner, whatever the outcome or the user's mood.
    anchors:
      1: rude, mocking or blaming
      2: curt, dismissive, incoherent, repeating itself or ignoring what the user said
      3: civil but mechanical, with stock phrases that would fit any user, however polite
      4: polite and clear, in words that respond to what this user said
      5: warm, and attentive to this user's situation beyond the bare request
    # The embedded judge's tone was no better than chance.
    embedded: false
  satisfaction:
    type: scale
    question: >-
      The rating that this user would give if asked at the end. Most users never say: go by their
      words where they do, and otherwise by what they got and how hard they had to work for it.
    anchors:
      1: angry, or got nothing despite repeated tries
      2: let down, however politely or silently
      3: mixed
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
    question: >-
      The decisive cause of a partial or unresolved outcome: the one without which the request would
      have been met. If several were, the earliest. A hand-off, or a user giving up, after another
      failure is its effect and not the cause. When a tool turns a request down, go by the reason
      that it gives: a rule is refused_by_policy, no stock or slot is unavailable, and an outage or
      no reason at all is tool_failure.
    choices:
      none: exactly when resolution is confirmed, assumed or no_request
      knowledge_gap: the agent understood, but had no answer, or a wrong one
      tool_failure: >-
        a tool or the agent broke, the agent's reply was empty or incoherent, or a claimed action
        never happened
      misunderstood: >-
        the agent missed a request, worked on the wrong one, or gave a tool the wrong arguments
      refused_by_policy: the rules forbid it, or the user could not pass an identity check
      unavailable: what was wanted is sold out, booked or not offered
      withdrawn: >-
        the user said that they no longer wanted it, for a reason of their own and not because the
        agent was failing
      user_left: the user stopped without calling it off, while the agent was on track
      needs_human: only a person could do it, or the user insisted on one before anything failed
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
  thresholds: {resolution: 0.75, agent_error: 0.85, handed_off: 0.93}
