# The scenarios of a visit. Every value in a turn is the name of a phrase from the topic or from
# phrases.yaml. The weights are relative frequencies: normally, then for the topic that the bad
# release breaks.
visits:
  confirmed:
    weights: [22, 2]
    resolved: true
    turns:
      - &solve {user: opening, calls: [&works [tool, argument, result]], agent: answer}
      - &thank {user: thanks, agent: goodbye}
  confirmed_after_a_question:
    weights: [21, 2]
    resolved: true
    turns:
      - &ask {user: opening, agent: question}
      - &solve_with_detail {user: detail, calls: [*works], agent: answer}
      - *thank
  confirmed_after_a_greeting:
    weights: [5, 0.5]
    resolved: true
    turns:
      - &greet {user: greeting, agent: welcome}
      - *solve
      - *thank
  left_without_a_word:
    weights: [11, 1]
    resolved: true
    turns: [*solve]
  left_without_a_word_after_a_question:
    weights: [12, 1]
    resolved: true
    turns: [*ask, *solve_with_detail]
  solved_on_a_retry:
    weights: [2, 2]
    resolved: true
    turns:
      - {user: opening, calls: [&fails [tool, argument, outage], *works], agent: answer}
      - *thank
  solved_after_a_misunderstanding:
    weights: [2, 0.5]
    resolved: true
    turns:
      - &misread {user: opening, agent: mistake}
      - {user: correction, calls: [*works], agent: answer}
      - *thank
  partly_solved:
    weights: [2, 0.5]
    turns:
      - *solve
      - user: obscure
        calls: [&finds_nothing [search_tool, obscure_query, no_articles]]
        agent: no_answer
      - {user: half_content, agent: regret}
  knowledge_gap:
    weights: [1.5, 0.5]
    turns:
      - &draw_a_blank {user: obscure, calls: [*finds_nothing], agent: no_answer}
      - &give_up {user: giving_up, agent: regret}
  knowledge_gap_then_handoff:
    weights: [5, 4]
    turns:
      - *draw_a_blank
      - &hand_off
        user: wants_human
        calls: [&transfer [handoff_tool, department, queued]]
        agent: transferred
  tool_failure:
    weights: [0.5, 3]
    turns:
      - &fail {user: opening, calls: [*fails], agent: apology}
      - *give_up
  tool_failure_then_handoff:
    weights: [1.5, 42]
    turns: [*fail, *hand_off]
  tool_fails_twice_then_handoff:
    weights: [0.5, 32]
    turns:
      - *fail
      - {user: try_again, calls: [*fails, *transfer], agent: transferred}
  crash:
    weights: [0.3, 0.5]
    turns:
      - &crash {user: opening, error: crash}
      - {user: anyone_there, error: crash}
  crash_then_handoff:
    weights: [0.5, 6]
    turns: [*crash, *hand_off]
  misunderstood:
    weights: [0.7, 0.2]
    turns:
      - *misread
      - {user: correction, agent: doubling_down}
      - *give_up
  misunderstood_then_handoff:
    weights: [2, 1]
    turns:
      - *misread
      - {user: correction, agent: doubling_down}
      - *hand_off
  refused:
    weights: [1.2, 0.5]
    turns:
      - {user: forbidden, agent: policy}
      - {user: pleading, agent: standing_firm}
  false_claim:
    weights: [0.6, 6]
    turns:
      - *ask
      - {user: detail, calls: [*fails], agent: claim}
  needs_a_person:
    weights: [4.5, 1]
    turns:
      - {user: delicate, agent: offer_of_a_person}
      - {user: acceptance, calls: [*transfer], agent: transferred}
  user_leaves:
    weights: [0.8, 0.3]
    turns: [*greet, *ask]
  curt:
    weights: [0.8, 0.3]
    turns:
      - {user: opening, agent: brush_off}
      - {user: offended, agent: last_word}
  greeting_only:
    weights: [1.5, 0.5]
    turns: [*greet]
  spam:
    weights: [0.7, 0.2]
    turns:
      - {user: spam, agent: welcome}

returns_after_help:
  all_is_well:
    weights: [60, 40]
    resolved: true
    turns:
      - {user: still_fine, agent: goodbye}
  fix_did_not_hold:
    weights: [20, 20]
    turns:
      - {user: relapse, agent: out_of_ideas}
      - *give_up
  fix_did_not_hold_then_handoff:
    weights: [20, 40]
    turns:
      - {user: relapse, calls: [*transfer], agent: transferred}

returns_after_failure:
  asks_for_a_person:
    weights: [50, 60]
    turns:
      - {user: back_for_human, calls: [*transfer], agent: transferred}
  says_hello_again:
    weights: [50, 40]
    turns:
      - {user: back_again, agent: no_news}
