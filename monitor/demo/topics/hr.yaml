leave_balance:
  opening: ["How many vacation days do I have left?", "pto balance?", "I'm planning a trip. Could you check my remaining leave?"]
  question: Of course. What's your work e-mail?
  detail: ["{email}", "It's {email}."]
  tool: get_leave_balance
  argument: "{email}"
  result: "Vacation remaining: {count} days. Pending requests: none."
  answer: ["You have {count} vacation days left, with nothing pending.", "Your balance is 12 days."]
  thanks: ["Perfect, that's what I needed.", "More than I thought. Thanks!"]
  relapse: The portal just rejected my leave and says I have 0 days. Your number was wrong.
  obscure: Does leave from my time at the company we acquired carry over?
  obscure_query: leave carry-over after acquisition
  mistake: The list of public holidays is on the intranet calendar.
  correction: Not public holidays. My own vacation days.
book_leave:
  opening: ["Please book next Friday off for me.", "Can you put in a vacation day for next Friday?", "need next friday off"]
  question: A full day or a half day?
  detail: ["Full day.", "the whole day please"]
  tool: book_leave
  argument: next Friday, full day
  result: Leave booked and auto-approved. Reference {ticket}.
  answer: ["Next Friday is booked and approved, under {ticket}.", "Done. It's approved and will show in your calendar."]
  thanks: ["I see it in my calendar. Thanks!", "Lovely, thank you."]
  relapse: My Friday off has disappeared from the system, and I'm on the rota.
  claim: Your day off is booked. Enjoy it!
  forbidden: Can you change last week's vacation to sick leave, so I get the days back? I wasn't ill.
  policy: Sick leave is only for illness, so I can't change that record.
payslip:
  opening: ["I need a copy of my payslip.", "Can you send my latest pay stub to {email}?", "can't find my payslip"]
  question: Shall I send it to your work address?
  detail: ["Yes, {email}.", "work address is fine"]
  tool: send_payslip
  argument: latest, to {email}
  result: Payslip sent to {email} as a protected PDF.
  answer: ["I sent it to {email}. Your employee number opens the PDF.", "It's in your inbox as a protected PDF. Open it with your employee number."]
  thanks: ["Got it, thanks.", "It arrived and opens fine."]
  relapse: I looked closer, and the payslip you sent is from last year.
  claim: Your payslip has been sent.
  forbidden: What does the other analyst on my team earn?
  policy: Other people's pay is confidential, so I can't share it.
  delicate: My pay was $1,240 short this month and my rent is due.
address_change:
  opening: ["I moved. Please change my address to 14 Alder Row.", "new home address for my file: 14 Alder Row", "Can you update my record? I now live at 14 Alder Row."]
  question: Is that in the same city and state as before?
  detail: ["Yes, just across town.", "same city"]
  tool: update_employee_record
  argument: home address 14 Alder Row
  result: Address updated. Payroll and benefits notified.
  answer: ["Your address is now 14 Alder Row, and payroll and benefits have it too.", "Updated. There's nothing else that you need to do."]
  thanks: ["I see it on my profile. Thanks.", "Great, that was easy."]
  relapse: My profile has gone back to the old address.
  claim: Your address is updated everywhere.
  mistake: Our office address is in the footer of the intranet.
  correction: I mean my home address, in my employee record.
parental_leave:
  opening: ["How much parental leave do we get?", "We're expecting in June. What leave can I take?", "parental leave policy?"]
  question: Have you been with the company for at least six months?
  detail: ["Yes, three years.", "about 18 months"]
  tool: search_kb
  argument: parental leave
  result: "HR-12: 16 weeks at full pay for every parent after 6 months of service. Apply in the portal 30 days ahead."
  answer: ["After six months of service you get 16 weeks at full pay. Apply in the portal 30 days ahead.", "It's 16 fully paid weeks for any parent with six months here. Give 30 days' notice in the portal."]
  thanks: ["That answers it. Thank you!", "Wonderful, that's clear."]
  relapse: My manager says that the 16 weeks don't apply in our country. So what do I get?
  obscure: Does a temporary foster placement count for parental leave?
  obscure_query: foster placement leave
  delicate: I told my manager I'm pregnant and was taken off my project the next day.
health_plan:
  opening: ["I just got married. How do I add my spouse to the health plan?", "adding a spouse to insurance, how?", "Can my new spouse join my medical plan outside open enrollment?"]
  question: Congratulations! When was the wedding?
  detail: ["Two weeks ago.", "last Saturday"]
  tool: search_kb
  argument: add spouse to health plan
  result: "HR-27: Within 30 days of marriage, use Benefits > Life event and upload the certificate."
  answer: ["Within 30 days of the wedding, open Benefits, choose Life event and upload the certificate.", "Marriage lets you enroll a spouse for 30 days. Use Life event under Benefits, with the certificate."]
  thanks: ["Submitted. Thanks for the pointer.", "Found it, all done."]
  relapse: The life event form was rejected, and my spouse still isn't covered.
  obscure: Does the health plan cover dental implants done abroad?
  obscure_query: dental implants abroad
expenses:
  opening: ["What's the meal allowance on a work trip?", "how much can I expense for food when traveling", "I'm traveling next week. Is there a daily limit for meals?"]
  question: Is the trip domestic or international?
  detail: ["Domestic.", "One of each, actually."]
  tool: search_kb
  argument: travel meal allowance
  result: "FIN-04: Meals up to $65 a day domestic, $90 international. Receipts required above $25."
  answer: ["Up to $65 a day at home and $90 abroad. Keep receipts for anything above $25.", "The daily limit is $65 domestic or $90 international, with receipts over $25."]
  thanks: ["Clear, thanks.", "That's what I needed to know."]
  relapse: Finance tells me that the limit you gave is out of date. Which is right?
  forbidden: I lost a $400 receipt. Can you make one up for me?
  policy: I can't create a receipt. That would break the expense policy.
  mistake: Lunch is served in the cafeteria from 11:30 to 14:00.
  correction: I'm asking about meals on a business trip.
employment_letter:
  opening: ["My landlord wants proof of employment.", "I need an employment verification letter for a mortgage.", "can i get a letter saying i work here"]
  question: Should the letter state your salary?
  detail: ["Yes, please.", "No, just my title and start date."]
  tool: issue_letter
  argument: employment verification for {email}
  result: Signed letter generated and sent to {email}.
  answer: ["A signed letter is in your inbox at {email}.", "I've issued the letter and e-mailed it to you. It's signed and ready to forward."]
  thanks: ["Received and forwarded. Thanks!", "That was quick. It's just right."]
  relapse: The letter was turned down because my start date on it is wrong.
  claim: Your letter is signed and in your inbox.
  forbidden: Could you write me an employment letter with a higher salary on it? It's for a loan.
  policy: Letters must match your record, so I can't state another salary.
working_abroad:
  opening: ["Can I work from another country for a couple of weeks?", "What's the rule on working abroad?", "want to work from Portugal for a bit, allowed?"]
  question: How many working days would that be?
  detail: ["Ten.", "{count} or so"]
  tool: search_kb
  argument: temporary work abroad
  result: "HR-41: Up to 20 working days a year. File the Work Abroad form for manager approval first."
  answer: ["You may work abroad for 20 days a year. File the Work Abroad form for your manager first.", "Up to 20 working days a year is fine, once your manager approves the Work Abroad form."]
  thanks: ["Great, form's in. Thanks.", "Good news, thank you."]
  relapse: The Work Abroad form you mentioned has been withdrawn, so I can't apply.
  obscure: Who pays social security if I split the year between two countries?
  obscure_query: social security two countries
  delicate: My work visa runs out in three weeks and nobody has started the renewal.
training_budget:
  opening: ["How much of my learning budget is left?", "Do I have enough training budget for a $250 course?", "learning budget balance pls"]
  question: Let me check. What's your work e-mail?
  detail: ["{email}", "Sure, {email}"]
  tool: get_learning_budget
  argument: "{email}"
  result: "Remaining this year: ${count}00."
  answer: ["You have ${count}00 left to spend this year.", "There is ${count}00 left in your learning budget."]
  thanks: ["Excellent, I'll sign up.", "Thanks, that's enough for it."]
  relapse: My course was declined for lack of budget. The balance you gave me can't be right.
  obscure: Can the learning budget pay for a pilot's license?
  obscure_query: learning budget flight training
  delicate: I want to make a complaint about how my manager treats me.
