# The topics that every department is asked about.

# The most frequent request, and the only one that the bad release breaks.
locked_account:
  opening:
    - My account is locked. Please unlock it.
    - I'm locked out of my account after too many tries.
    - account locked, can you unlock it? login is {email}
    - It says my account is locked, so I cannot sign in.
    - Wrong password three times and now my account is locked.
  question: I can unlock it. What is the six-digit code in your authenticator app?
  detail: ["It's 482 913.", "730154"]
  tool: unlock_account
  argument: unlock {email}
  result: Account unlocked. Failed attempts reset to 0.
  answer: ["Your account is unlocked. Sign in with your usual password.", "Done, the lock is lifted. Please try again now."]
  thanks: ["I'm in. Thanks!", "That worked, signed in now."]
  relapse: Locked out again, and I never typed a wrong password. The unlock didn't hold.
  claim: All done, your account is unlocked.
  forbidden: My teammate is on vacation. Can you give me their password so I can check their inbox?
  policy: I can't give anyone access to another person's account. Security policy forbids it.

# The request that nobody made until the office moved.
parking_permit:
  opening:
    - I need a parking permit for the garage.
    - How do I get a parking permit for the new office garage?
    - The garage barrier won't open. Can I get a parking permit for my car?
    - Can you register my car for parking at the new office?
    - I'd like a parking space in the new garage, please.
  question: I can issue a permit. Is the car electric?
  detail: ["No, petrol.", "Yes, it needs a charger."]
  tool: issue_parking_permit
  argument: garage permit for {email}
  result: Permit {ticket} issued for level 2. Active now.
  answer: ["Your permit is {ticket}, for level 2. Your badge opens the barrier now.", "Done. Park on level 2, and hold your badge to the barrier."]
  thanks: ["The barrier opened. Thanks!", "Parked, thank you."]
  relapse: The garage barrier rejected my parking permit today.
  claim: Your parking permit is active.
  obscure: Is there visitor parking in the new office garage?
  obscure_query: visitor parking new office
