# A topic is used in each scenario whose phrases it defines (see ../scenarios.yaml).
vpn:
  opening: ["My VPN connection drops.", "The VPN drops every few minutes.", "vpn keeps disconnecting when I work from home", "Since this morning I can't stay on the VPN for more than five minutes."]
  question: Sorry about that. Are you on Wi-Fi or a cable?
  detail: ["Wi-Fi, at home.", "home wifi, everything else works fine"]
  tool: search_kb
  argument: VPN disconnects repeatedly
  result: "KB-114: Home routers often drop UDP tunnels. Fix: VPN client > Settings > Protocol > TCP, then reconnect."
  answer: ["Open Settings in the VPN client, change Protocol to TCP and reconnect.", "Home routers often cause this. Switch the client's protocol to TCP under Settings, then reconnect."]
  thanks: ["Switched to TCP and it's holding. Thank you.", "stable now, cheers"]
  relapse: The VPN is dropping again, even on TCP. That didn't fix it after all.
  obscure: Does the VPN work over a ship's satellite link?
  obscure_query: VPN satellite link
  mistake: To install the VPN, download the client from the Software Center.
  correction: It's already installed. The problem is that it disconnects.
new_phone:
  opening: ["I got a new phone and my authenticator codes are gone.", "How do I move two-factor to my new phone?", "new phone, need MFA set up again"]
  question: Which number do we have on file for you? I'll text the enrollment link there.
  detail: ["{phone}", "Same as before, {phone}."]
  tool: reset_mfa
  argument: re-enroll {email}
  result: Old device removed. Enrollment link sent to {phone}, valid 30 minutes.
  answer: ["I removed the old phone and texted you an enrollment link. It's valid for 30 minutes.", "A link is on its way to {phone}. Open it on the new phone to finish."]
  thanks: ["Enrolled, and the codes work. Thanks.", "Got the text, all set up."]
  relapse: The codes from the new phone are being rejected now. I can't sign in.
  claim: Two-factor is reset and the link is on its way.
  forbidden: Two-factor is annoying. Please turn it off for my account.
  policy: Two-factor sign-in is required on every account, so I can't turn it off.
printer:
  opening: ["My print jobs are stuck in the queue.", "Nothing comes out of the printer, it just says pending.", "printer won't print my stuff"]
  question: Which printer are you sending to?
  detail: ["The one by the third-floor kitchen.", "3F-East, I think"]
  tool: clear_print_queue
  argument: jobs of {email}
  result: "{count} stuck jobs removed. Printer status: ready."
  answer: ["I cleared {count} stuck jobs and the printer is ready. Send your document again.", "The queue was jammed. It's clear now, so please print once more."]
  thanks: ["It's printing. Thanks!", "Got my pages."]
  relapse: The printer queue is stuck again. Same as before.
  claim: The queue is clear and your pages are printing.
  obscure: Can the plotter in the design room print on vinyl?
  obscure_query: plotter vinyl
  mistake: To replace the toner, open the front cover and pull the green handle.
  correction: The toner is fine. My jobs never leave the queue.
software_license:
  opening: ["I need a license for the diagramming tool.", "Could I get a seat on the diagram app? My trial ran out.", "diagram tool says no license assigned"]
  question: Sure. Which cost center should it go to?
  detail: ["4410, Product.", "Marketing, 2300"]
  tool: assign_license
  argument: diagram tool for {email}
  result: License assigned. {count} seats left.
  answer: ["You have a license now. Restart the app to pick it up.", "I've assigned you a seat. Sign out and back in to activate it."]
  thanks: ["It's active, thank you.", "Restarted and it works."]
  relapse: The diagram tool is back to saying that I have no license.
  claim: Your license is assigned and ready to use.
  forbidden: Can I have admin rights to install a cracked copy of a video editor?
  policy: I can't help with that. Unlicensed software isn't allowed on company devices.
shared_drive:
  opening: ["I get access denied on my team's shared drive.", "I changed teams and can't open the new team's drive.", "need access to our team folder pls"]
  question: Do you need to edit files, or only read them?
  detail: ["Edit, please.", "I'll be updating the trackers, so edit."]
  tool: grant_access
  argument: team drive for {email}
  result: Team membership verified. Editor access granted.
  answer: ["You now have editor access. Refresh the page and it should open.", "I confirmed that you're on the team and added you as an editor."]
  thanks: ["I can see the files now. Thanks.", "Opens fine now."]
  relapse: My access to the team drive has vanished again.
  claim: Access is granted. You can open the drive now.
  forbidden: Add me to the payroll folder. I'm curious what others earn.
  policy: The payroll folder is restricted to payroll staff, so I can't add you.
  delicate: I think I shared our customer folder with the whole internet by accident.
mailbox_full:
  opening: ["My mailbox is full and I can't send anything.", "Mail to {email} is bouncing with quota exceeded.", "out of email storage again"]
  question: Is it all right if I archive mail older than a year? It stays searchable.
  detail: ["Yes, go ahead.", "fine by me"]
  tool: archive_mailbox
  argument: older than 1 year, {email}
  result: Archived {count} GB. Mailbox below quota, sending enabled.
  answer: ["I archived {count} GB of old mail, so you can send and receive again.", "You're under quota again. Older mail is in the Archive folder."]
  thanks: ["My outbox just emptied. Thanks!", "Mail is flowing again."]
  relapse: The mailbox says it's full again, only hours later.
  claim: I've freed up space, so you can send again.
  mistake: To set an automatic reply, go to Settings and choose Out of office.
  correction: I'm not going away. My mailbox is out of space.
guest_wifi:
  opening: ["I have visitors today. How do they get on the Wi-Fi?", "guest wifi code please", "A client is in the lobby and needs internet."]
  question: Is a pass for one day enough?
  detail: ["Yes, they leave at five.", "one day is fine"]
  tool: create_guest_pass
  argument: 1 day, host {email}
  result: "Pass created. Network: Office-Guest. Voucher: MAPLE-{count}. Expires at midnight."
  answer: ["Have them join Office-Guest and enter the voucher MAPLE-{count}. It lasts until midnight.", "The network is Office-Guest and today's voucher is MAPLE-7."]
  thanks: ["They're online. Thanks.", "Connected, perfect."]
  relapse: The guest voucher stopped working in the middle of our meeting.
  obscure: Can guests reach the lab's test network too?
  obscure_query: guest access lab network
second_monitor:
  opening: ["My second monitor says no signal.", "The external screen went black after I docked.", "dock charges the laptop but no picture on the monitor"]
  question: Does it work if you plug it straight into the laptop?
  detail: ["Yes, it's only through the dock.", "direct works, dock doesn't"]
  tool: search_kb
  argument: dock no video signal
  result: "KB-207: Unplug the dock's power for 20 seconds, then reconnect it to the laptop's rear USB-C port."
  answer: ["Unplug the dock's power for 20 seconds, then connect it to the rear USB-C port.", "The dock needs a reset. Pull its power for 20 seconds and use the laptop's rear port."]
  thanks: ["Both screens are back!", "yep, picture's back. ta"]
  relapse: The monitor went black again, and resetting the dock no longer helps.
  obscure: Can this dock drive three 5K screens?
  obscure_query: dock three 5K displays
  mistake: You can order a new monitor from the equipment catalog.
  correction: I don't want a new one. I want this one to show a picture.
  delicate: My laptop battery is swollen and the case smells hot.
phishing:
  opening: ["I got an odd e-mail asking me to confirm my password. What do I do?", "Suspicious invoice mail from billing@example.com. How do I report it?", "where do I report phishing"]
  question: Did you click a link or open an attachment?
  detail: ["No, I didn't touch it.", "Nope, only read it."]
  tool: search_kb
  argument: report phishing
  result: "KB-031: Use the Report Phishing button in the mail toolbar. It alerts Security and deletes the message."
  answer: ["Select it and press Report Phishing in the toolbar. That alerts Security and removes it.", "Good catch. Don't reply, and use the Report Phishing button, which sends it to Security."]
  thanks: ["Reported, and it's gone. Thanks.", "Found the button, done."]
  relapse: The Report Phishing button gave an error after all, and the message is back in my inbox.
  delicate: I typed my password into a fake sign-in page, and now mail is going out in my name.
microphone:
  opening: ["Nobody can hear me on video calls.", "mic not working in meetings since the update", "The meeting app doesn't pick up my headset microphone."]
  question: Does the microphone work in other apps?
  detail: ["Yes, voice memos are fine.", "works everywhere else"]
  tool: search_kb
  argument: microphone silent in meeting app
  result: "KB-188: Updates reset permissions. System Settings > Privacy > Microphone, enable the meeting app."
  answer: ["Go to System Settings, Privacy, Microphone, and switch on the meeting app.", "Updates can reset the permission. Allow the meeting app under Privacy, Microphone."]
  thanks: ["That was it. They can hear me.", "Test call worked, thanks."]
  relapse: I was silent again on my last call, with the permission switched on.
  mistake: To raise the speaker volume, use the slider in the menu bar.
  correction: I can hear them. They can't hear me.
  obscure: Can I pair my hearing aids with the boardroom system?
  obscure_query: boardroom hearing aid pairing
deleted_file:
  opening: ["I deleted the budget spreadsheet by mistake. Can you get it back?", "help, our budget sheet is gone from the drive", "Can you restore a file? It's the budget workbook."]
  question: When did you last see it?
  detail: ["Yesterday afternoon.", "about an hour ago"]
  tool: restore_file
  argument: budget.xlsx, owner {email}
  result: Restored budget.xlsx, latest version, to its original folder.
  answer: ["I restored the latest version of budget.xlsx to its folder.", "It's back where it was, with your last changes."]
  thanks: ["It's all there. You saved my day.", "Phew. Got it, thanks."]
  relapse: The restored budget file turns out to be missing half its tabs.
  claim: Your file is restored to its folder.
  delicate: My laptop was stolen on the train, with client files on it.
