# The only visits that occur with the embedded judge, which needs seconds for each distinct one.
# Each topic lists scenarios of scenarios.yaml, with their relative frequencies.
departments:
  it:
    vpn: {confirmed: 22, curt: 4}
    printer: {confirmed: 22, tool_failure: 3}
    guest_wifi: {confirmed: 14}
  hr:
    leave_balance: {left_without_a_word: 24}
    payslip: {confirmed: 18, needs_a_person: 4}
    health_plan: {knowledge_gap_then_handoff: 7}
  legal:
    nda: {confirmed: 20, refused: 3}
    retention: {left_without_a_word: 14}

# The frequencies are normally, then on the bad release, which only breaks locked_account.
shared:
  locked_account:
    confirmed: [58, 6]
    left_without_a_word: [36, 4]
    tool_failure_then_handoff: [5, 78]
    false_claim: [1, 12]
  parking_permit:
    confirmed: [55, 55]
    left_without_a_word: [45, 45]
