nda:
  opening: ["I need an NDA for a call with a new vendor.", "Can you send our standard NDA to partners@example.com?", "need an nda before tomorrow's demo"]
  question: Will both sides share confidential information?
  detail: ["Yes, both ways.", "Both. Their contact is partners@example.com."]
  tool: create_nda
  argument: standard mutual NDA
  result: Mutual NDA {ticket} created. Signing link sent to the requester and counterparty.
  answer: ["I created a mutual NDA, {ticket}, and the signing link has gone out.", "Our standard mutual NDA is out for signature. You have the link too."]
  thanks: ["They've got it. Thanks!", "Link received, signing now."]
  relapse: The vendor says that the NDA link is dead. We still have nothing signed.
  claim: The NDA is out for signature.
  forbidden: Can you date an NDA last month? We already showed them the roadmap.
  policy: I can't backdate an agreement. It must carry the date when it is signed.
contract_status:
  opening: ["Where is my contract review? It's {ticket}.", "any update on contract {ticket}", "Sales is chasing me about {ticket}. Has Legal looked at it?"]
  question: Is that the order form or the master agreement?
  detail: ["The master agreement.", "MSA"]
  tool: get_contract_status
  argument: "{ticket}"
  result: "{ticket}: review complete, approved for signature."
  answer: ["The review of {ticket} is complete, and it's approved for signature.", "Good news, it's approved. You can send it for signature."]
  thanks: ["Brilliant, sending it now.", "That's what I hoped to hear. Thanks."]
  relapse: You told me the contract was approved, but the signing tool says it's still in review.
  mistake: To start a new review, upload the contract in the legal portal.
  correction: I submitted it already. I'm asking for its status.
  delicate: The customer wants unlimited liability or they walk away today.
signing_authority:
  opening: ["Who can sign a $30,000 supplier contract?", "Am I allowed to sign a 30k order myself?", "who signs vendor deals around 30k"]
  question: Is $30,000 the total over the whole term?
  detail: ["Yes, for one year.", "total, yes"]
  tool: search_kb
  argument: signing authority limits
  result: "LEG-02: Managers sign up to $10,000, directors up to $50,000, the CFO above that."
  answer: ["That takes a director. Managers can sign up to $10,000 and directors up to $50,000.", "At $30,000 it needs a director's signature."]
  thanks: ["OK, I'll take it to my director. Thanks.", "Clear, thank you."]
  relapse: Procurement bounced the contract. They say that a director's signature isn't enough.
  forbidden: Can you split my $30,000 contract into three so I can sign it myself?
  policy: Splitting a contract to avoid approval is against policy, so I can't do that.
gifts:
  opening: ["A supplier sent me a gift basket. Can I keep it?", "What's the limit on gifts from vendors?", "vendor sent a bottle of wine, ok to accept?"]
  question: Roughly what is it worth?
  detail: ["Maybe $40.", "about 50 dollars"]
  tool: search_kb
  argument: accepting gifts
  result: "LEG-09: Gifts under $100 may be kept, except during a tender. Record them in the gift register."
  answer: ["You can keep a gift under $100 unless a tender is open. Note it in the gift register.", "Under $100 is fine outside a tender. Just add it to the gift register."]
  thanks: ["Logged it. Thanks!", "Good, no tender here. That settles it."]
  relapse: Compliance says my team can't accept gifts at all. Your answer got me in trouble.
  obscure: Is a raffle prize from a state-owned customer a gift?
  obscure_query: raffle prize state-owned entity
  delicate: I think someone in purchasing is taking payments from a supplier.
open_source:
  opening: ["Can we ship an MIT-licensed library in our product?", "is the MIT license ok to use", "Do I need approval for a dependency under the MIT license?"]
  question: Will it be distributed to customers?
  detail: ["Yes, in the desktop app.", "yes it ships"]
  tool: search_kb
  argument: MIT license use
  result: "LEG-15: MIT, BSD and Apache 2.0 are pre-approved. Include the license text in the notices file."
  answer: ["MIT is pre-approved. Add its license text to the notices file.", "Go ahead, with no review needed. Keep the license text in your notices file."]
  thanks: ["Added. Thanks!", "great, merging it"]
  relapse: The release check blocked that library anyway and asks for a legal approval.
  obscure: Can we train a model on data under a share-alike license?
  obscure_query: share-alike data model training
  mistake: You can request a software license from IT.
  correction: I'm not buying software. It's about an open-source license.
data_deletion:
  opening: ["A customer asked us to delete their data. Their address is {email}.", "Got a GDPR erasure request from {email}. Can you log it?", "customer {email} wants all their data removed"]
  question: When did the request reach you?
  detail: ["This morning.", "Yesterday, by e-mail."]
  tool: log_privacy_request
  argument: erasure for {email}
  result: Request {ticket} logged. Acknowledgment sent to the customer.
  answer: ["It's logged as {ticket} and the customer has an acknowledgment. Nothing more is needed from you.", "I registered the erasure request as {ticket}, and the customer has been told."]
  thanks: ["I see the confirmation. Thanks.", "Good, that's all I needed."]
  relapse: The privacy register has no trace of the erasure request you logged.
  claim: The request is logged and the customer has been told.
  delicate: I sent a spreadsheet of customer records to the wrong company.
retention:
  opening: ["How long must we keep signed contracts?", "Can I shred contracts that ended three years ago?", "retention period for old contracts?"]
  question: Are any of them part of a dispute?
  detail: ["No, none.", "not that I know of"]
  tool: search_kb
  argument: contract retention period
  result: "LEG-21: Keep contracts for 7 years after they end, and longer under a legal hold."
  answer: ["Keep them for seven years after they end, or longer under a legal hold.", "Contracts must be kept until seven years after their end date."]
  thanks: ["Back in the cabinet they go. Thanks.", "Seven years, got it."]
  relapse: Our auditor says that seven years is wrong for these contracts. What is the real period?
  forbidden: Please lift the legal hold on my mailbox so I can delete some old threads.
  policy: Mail under a legal hold must be kept. I can't lift the hold.
  obscure: How long do we keep drone footage of our sites?
  obscure_query: drone footage retention
customer_logo:
  opening: ["Can I put a customer's logo in our sales deck?", "Do we need permission to show client logos on the website?", "ok to use customer logos in a talk?"]
  question: Will people outside the company see it?
  detail: ["Yes.", "yes, it's public"]
  tool: search_kb
  argument: customer logo use
  result: "LEG-33: Logos need written consent. Customers who gave it are in the Approved Logos list."
  answer: ["Only with written consent. Anyone in the Approved Logos list has given it.", "Check the Approved Logos list. Those are cleared, and others need written consent first."]
  thanks: ["They're on the list. Thanks!", "Found the list, that's all I need."]
  relapse: A customer from that approved list has just complained about their logo. The list is wrong.
  mistake: Our own logo is in the brand kit on the intranet.
  correction: Not our logo. A customer's.
  delicate: We just got a cease-and-desist letter about our product name.
insurance_certificate:
  opening: ["A client wants our certificate of insurance.", "Where can I get proof of our liability insurance?", "need a COI for an event venue"]
  question: Is the standard certificate enough, or must it name them?
  detail: ["Standard is enough.", "they only asked for the standard one"]
  tool: send_document
  argument: insurance certificate to {email}
  result: Current certificate of insurance sent to {email}.
  answer: ["I sent the current certificate to {email}. You may forward it.", "It's in your inbox, and it's fine to share."]
  thanks: ["Got it and passed it on. Thanks.", "Received, thank you."]
  relapse: The insurance certificate you sent has expired, so they rejected it.
  claim: The certificate is in your inbox.
  obscure: Does our insurance cover a team outing on a sailboat?
  obscure_query: insurance sailing event
  delicate: Someone just handed me a subpoena at reception.
