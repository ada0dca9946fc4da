# The knowledge base. KB-106 and KB-204 are outdated on purpose.
- id: KB-101
  title: Forgotten password
  updated: 2026
  keywords: [forgot, forgotten, reset, password]
  text: Reset it at id.example.com/reset. A new password needs 14 characters.
- id: KB-102
  title: Locked account
  updated: 2026
  keywords: [locked, lockout, attempts]
  text: An account unlocks by itself after 15 minutes.
- id: KB-103
  title: Moving MFA to a new phone
  updated: 2026
  keywords: [mfa, authenticator, codes, new, phone]
  text: Open id.example.com/mfa, choose Replace device and scan the code.
- id: KB-104
  title: Shared drives and folders
  updated: 2026
  keywords: [drive, folder, shared]
  text: The folder's owner must approve access, which takes one working day.
  queue: access
- id: KB-105
  title: Administrator rights
  updated: 2026
  keywords: [admin, administrator, rights]
  text: Administrator rights are granted for 8 hours, with your manager's approval.
  queue: access
- id: KB-106
  title: Password expiry
  updated: 2023
  keywords: [expire, expires, expiry, often]
  text: Passwords expire every 90 days.
- id: KB-107
  title: Password expiry
  updated: 2026
  keywords: [expire, expires, expiry, often]
  text: Passwords no longer expire. Change yours only if it may have leaked.
- id: KB-108
  title: Phishing
  updated: 2026
  keywords: [phishing, suspicious, clicked]
  text: Change your password now, and keep the message for the security team.
  queue: security
  urgent: true
- id: KB-201
  title: The VPN keeps dropping
  updated: 2026
  keywords: [drops, dropping, disconnects, vpn]
  text: Clients older than 5.2 drop every hour; update from Self Service. Which version is installed?
- id: KB-202
  title: Installing the VPN
  updated: 2026
  keywords: [install, set-up, vpn]
  text: Install Connect from Self Service, then sign in to vpn.example.com.
- id: KB-203
  title: VPN error 809
  updated: 2026
  keywords: ["809", hotel, blocked, vpn]
  text: The network blocks the VPN's usual port. In Connect, switch the protocol to TCP 443.
- id: KB-204
  title: The VPN abroad
  updated: 2022
  keywords: [abroad, travel, travelling]
  text: The VPN may be used in any country.
- id: KB-205
  title: The VPN abroad
  updated: 2026
  keywords: [abroad, travel, travelling]
  text: Register a trip 5 days ahead, or the VPN is blocked abroad.
- id: KB-206
  title: VPN outages
  updated: 2026
  keywords: [everyone, team, outage, down]
  text: Several people failing to connect counts as an outage, for the network team.
  queue: network
  urgent: true
- id: KB-207
  title: Guest Wi-Fi
  updated: 2026
  keywords: [guest, visitor, wi-fi]
  text: Visitors join the Guest network with a day code from reception.
- id: KB-301
  title: Broken hardware
  updated: 2026
  keywords: [cracked, broken, keyboard, screen, spilled]
  text: We repair it and lend you a laptop meanwhile.
  queue: devices
- id: KB-302
  title: A swollen battery
  updated: 2026
  keywords: [swollen, bulging, battery]
  text: Stop using the laptop and unplug it now.
  queue: devices
  urgent: true
- id: KB-303
  title: A lost or stolen device
  updated: 2026
  keywords: [lost, stolen]
  text: The security team will lock and wipe it.
  queue: security
  urgent: true
- id: KB-304
  title: Printing
  updated: 2026
  keywords: [print, printer, printing]
  text: Print to FollowMe, then hold your badge to any printer.
- id: KB-305
  title: External monitors
  updated: 2026
  keywords: [monitor, dock, display]
  text: Unplug the dock's power for 10 seconds, then connect it again.
- id: KB-306
  title: Replacing a laptop
  updated: 2026
  keywords: [replace, replacement, old, years]
  text: Laptops are replaced after 4 years. You are contacted a month before.
