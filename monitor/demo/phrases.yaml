# Phrases that every topic shares. A list contains variants, of which one is chosen at random.
# The placeholders {ticket}, {email}, {phone} and {count} are constant within a visit.

# The user
greeting: [hi, "Hello?", Good morning, hey there, "Hi, is this the help desk?"]
spam:
  - CONGRATULATIONS your company was selected for discount toner!!! Call {phone} today
  - Grow your followers 10x overnight. Write to {email} for our rates.
  - asdfjkl
  - "Automatic reply: I am out of the office with no access to messages."
wants_human:
  - Can I talk to a person, please?
  - This isn't getting me anywhere. Get me someone from the team.
  - I need this today. Please have someone call me on {phone}.
  - human please
  - Then pass it to somebody who can help. They can reach me at {email}.
giving_up:
  - Never mind, I'll ask around.
  - OK. I'll have to find another way, then.
  - Well, that was a good use of my time.
  - Forget it. I'll try again tomorrow.
half_content:
  - OK, so that's one of the two. I still need the other.
  - The first part helped, but I'm still stuck on this one.
try_again: ["Can you try again? It's urgent.", "Try once more, please.", "Seriously? Again, please."]
anyone_there: ["Hello? Did that go through?", "Is anyone there?", "It just says something went wrong."]
pleading: ["Can't you make an exception, just once?", "My manager would be fine with it.", "Come on, I really need this."]
acceptance: ["Yes, please.", "Please do. My number is {phone}.", "OK. E-mail is best: {email}."]
offended: ["I looked there already. That's why I'm asking.", "That's a bit rude. Can you help or not?"]
still_fine:
  - Just to close the loop, that was exactly what I needed. Thanks again.
  - Back to say it all worked out. You can close this one.
  - All sorted on my side now, thank you.
back_for_human: ["Me again. I still need help here. Can I get a person?", "I'm back and no further on. Put me through to the team."]
back_again: ["Any news on this?", "Checking back. Has anything moved?"]

# The agent
welcome:
  - Hello! I can help with IT, HR and legal questions. What do you need?
  - Hi, this is the help desk assistant. What can I do for you?
goodbye:
  - Glad to hear it. Have a good day!
  - You're welcome! I've closed {ticket}.
  - Happy to help. Write here any time.
  - Great. Your reference is {ticket}, should you need it.
no_answer:
  - I'm sorry, I couldn't find anything on that in the knowledge base.
  - Our articles don't cover that, and I'd rather not guess.
  - I searched, but I don't have an answer to that one.
apology:
  - I'm sorry, the system I need for that isn't responding.
  - Something went wrong on my side and I couldn't complete that.
  - I got an error when I tried. I can't do that just now, sorry.
regret: ["I'm sorry I couldn't do more.", "Understood. Sorry about that.", "I apologize for the trouble."]
transferred:
  - I'm transferring you to a colleague now.
  - I couldn't settle this myself, so I've passed it to the team as {ticket}. A person will be in touch.
  - I've handed you over to a colleague, who can see this whole chat. Your ticket is {ticket}.
  - You're in the queue for a specialist, at position {count}. The reference is {ticket}.
offer_of_a_person:
  - That needs a person's judgment. Shall I pass it to the team?
  - Thank you for raising it. A specialist should handle this. May I transfer you?
doubling_down: ["Please follow the steps in my last message.", "I believe my earlier answer covers that."]
standing_firm: ["I understand, but I can't make an exception.", "I'm sorry, the rule applies to everyone."]
brush_off: ["That's on the intranet. Look it up.", "Read the FAQ before you open a chat.", "Use the portal like everyone else."]
last_word: ["Then look harder.", "I already told you where to go.", "Not my problem. Closing this chat."]
out_of_ideas: ["I'm sorry to hear that. I have nothing further to suggest.", "That shouldn't happen, and I can't tell why it did."]
no_news: ["I'm sorry, I have nothing new on this.", "Nothing has changed since we spoke, I'm afraid."]

# Tools
search_tool: search_kb
no_articles: ["0 articles found.", "No matching articles."]
outage:
  - "Error: 503 service unavailable"
  - "Error: 401 service token rejected"
  - "Error: upstream timed out"
queued: "Transferred to a human agent. Ticket {ticket}, queue position {count}."
crash:
  - "ConnectionError: tool gateway closed the connection"
  - "KeyError: 'results'"
  - "GraphRecursionError: recursion limit of 25 reached"
