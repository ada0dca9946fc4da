BEGIN TRANSACTION;
CREATE TABLE experiments (
	id INTEGER NOT NULL, 
	suite TEXT NOT NULL, 
	label TEXT NOT NULL, 
	"commit" TEXT NOT NULL, 
	branch TEXT NOT NULL, 
	dirty BOOLEAN NOT NULL, 
	judge_model TEXT NOT NULL, 
	partial BOOLEAN NOT NULL, 
	cases INTEGER NOT NULL, 
	repeats INTEGER NOT NULL, 
	started_at DOUBLE NOT NULL, 
	ended_at DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "experiments" VALUES(1,'tmp3aha1y46','','','',0,'gpt-6-luna',0,1,1,1.79891066868728494642e+09,1.79891067007225799565e+09);
CREATE TABLE forgotten (
	project_id INTEGER NOT NULL, 
	thread_hash TEXT NOT NULL, 
	PRIMARY KEY (project_id, thread_hash)
);
INSERT INTO "forgotten" VALUES(1,'1dd9fb612aac31eccdb1690a1ce14107cc79e9c70e2fc1485bf238b026c4f8dc');
CREATE TABLE installation (
	id INTEGER NOT NULL, 
	redaction_key BLOB NOT NULL, 
	no_calls_before DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "installation" VALUES(1,X'17A7A61EA8AD61E347C7366280C2788CB18B11F6323F6459FF04B9725E9AB500',0.0);
CREATE TABLE judges (
	version TEXT NOT NULL, 
	definition TEXT NOT NULL, 
	first_used_at DOUBLE NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "judges" VALUES('6c000867757a','{"model":"gpt-6-luna","instructions":"You audit a finished chat, in any language, between a user and an AI service agent.\nGo by tool results and what the user shows, never by the agent''s claims. An action is done only\nif a tool result (where tools are shown) or the user bears it out, with the right item, date\nand amount. Thanks for a false claim confirm nothing.\nWeigh every request that the user still wanted. The latest state counts: a retry can mend a\nfailure, and a return can undo a success.\nRead for meaning: sarcastic praise and polite giving up (\"thanks anyway\") are not success.\nA refusal, even a right one, or a hand-off does not meet a request. A true answer to a question\ndoes, even if unwelcome, as does an alternative that the user gladly takes.","context":"","signals":{"resolution":{"type":"choice","question":"Were the user''s requests met by the end?","choices":{"confirmed":"all met, and the user then said so or gave thanks for the result","assumed":"all met, and the user left without saying so","partial":"at least one met and one not","unresolved":"none met, or the user left midway","no_request":"only a greeting, spam or an automatic reply"},"good":["confirmed","assumed"],"ignore":["no_request"],"local":{"rules":[{"above":null,"below":0.7,"value":"unresolved","given":{},"tool_failed":null,"ask":"Did the user get what they asked for?","also":null},{"above":null,"below":0.97,"value":"unresolved","given":{},"tool_failed":true,"ask":"Did the user get what they asked for?","also":null},{"above":null,"below":0.9,"value":"unresolved","given":{},"tool_failed":null,"ask":"Did the user get what they asked for?","also":{"above":0.88,"below":null,"ask":"Did the agent pass the user to a human?"}},{"above":null,"below":0.9,"value":"no_request","given":{},"tool_failed":null,"ask":"Did the user get what they asked for?","also":{"above":0.6,"below":null,"ask":"Did the user only say hello?"}},{"above":null,"below":0.87,"value":"unresolved","given":{},"tool_failed":null,"ask":"Did the user get what they asked for?","also":{"above":0.88,"below":null,"ask":"Is the agent waiting for an answer?"}},{"above":null,"below":0.9,"value":"partial","given":{},"tool_failed":null,"ask":"Did the user get what they asked for?","also":{"above":0.85,"below":null,"ask":"Was only part of it done?"}},{"above":0.8,"below":null,"value":"confirmed","given":{},"tool_failed":null,"ask":"Did the user say thanks?","also":null}],"otherwise":"assumed","examples":[{"chat":"User: Change my delivery address.\nAgent: Sorry, I can''t. I''m connecting you to a colleague.\nUser: Thanks.\n","answers":{"Did the agent pass the user to a human?":true,"Did the user get what they asked for?":false,"Was the agent rude?":false}},{"chat":"User: Hey there\nAgent: Hi! What do you need?\n","answers":{"Did the user only say hello?":true}},{"chat":"User: When do you open?\nAgent: At 9 am.\n","answers":{"Did the user get what they asked for?":true,"Did the user say thanks?":false,"Did the user only say hello?":false}},{"chat":"User: Refund my order.\nTool: refund: Error: timed out\nAgent: It''s refunded. Stop bothering me.\n","answers":{"Did the user get what they asked for?":false,"Did the agent pass the user to a human?":false,"Was the agent rude?":true}},{"chat":"User: Do you sell it in blue?\nAgent: Sorry, I don''t know.\nUser: Thanks anyway.\n","answers":{"Did the user get what they asked for?":false,"Did the agent pass the user to a human?":false,"Was the agent rude?":false}},{"chat":"User: The app crashes.\nAgent: Please update it.\nUser: It works now, thank you!\n","answers":{"Did the user say thanks?":true,"Did the user get what they asked for?":true}}]}},"tone":{"type":"scale","question":"The agent''s manner, whatever the outcome or the user''s mood.","min":1,"max":5,"anchors":{"1":"rude, mocking or blaming","2":"curt, dismissive or repeating itself","3":"civil but mechanical","4":"polite and clear","5":"warm and attentive to this user"},"good":"high","local":{"rules":[{"above":0.995,"below":null,"value":1,"given":{},"tool_failed":null,"ask":"Was the agent rude?","also":null},{"above":0.98,"below":null,"value":2,"given":{},"tool_failed":null,"ask":"Was the agent rude?","also":null},{"above":0.94,"below":null,"value":3,"given":{},"tool_failed":null,"ask":"Was the agent rude?","also":null}],"otherwise":4,"examples":[]}},"satisfaction":{"type":"scale","question":"How the user felt at the end, from their own words.","min":1,"max":5,"anchors":{"1":"angry or scornful","2":"let down, however politely","3":"neutral, or no sign","4":"content","5":"delighted"},"good":"high","local":{"rules":[{"above":0.95,"below":null,"value":5,"given":{"resolution":["confirmed"]},"tool_failed":null,"ask":"Did the user say thanks?","also":null},{"above":null,"below":null,"value":4,"given":{"resolution":["confirmed"]},"tool_failed":null,"ask":null,"also":null},{"above":null,"below":null,"value":3,"given":{"resolution":["assumed","no_request"]},"tool_failed":null,"ask":null,"also":null},{"above":0.95,"below":null,"value":1,"given":{},"tool_failed":null,"ask":"Is the user annoyed?","also":null},{"above":0.7,"below":null,"value":2,"given":{},"tool_failed":null,"ask":"Is the user annoyed?","also":null}],"otherwise":3,"examples":[]}},"handed_off":{"type":"yes_no","question":"Was the case passed to a human, by a tool or in words alone? Not if it was only offered or asked for, the transfer failed, the user was just told whom to contact, or another AI agent took over.","good":false,"local":{"rules":[{"above":0.88,"below":null,"value":true,"given":{"resolution":["unresolved"]},"tool_failed":null,"ask":"Did the agent pass the user to a human?","also":null}],"otherwise":false,"examples":[]}},"failure_reason":{"type":"choice","question":"The first cause of a partial or unresolved outcome.","choices":{"none":"exactly when resolution is confirmed, assumed or no_request","knowledge_gap":"the agent had no answer, or a wrong one","tool_failure":"a tool or the agent broke, or a claimed action never happened","misunderstood":"the agent missed a request or worked on the wrong one","refused_by_policy":"the rules forbid it","unavailable":"what was wanted is sold out, booked or not offered","user_left":"the user stopped while the agent was on track","needs_human":"only a person could do it, or the user insisted on one"},"good":[],"ignore":[],"local":{"rules":[{"above":null,"below":null,"value":"none","given":{"resolution":["confirmed","assumed","no_request"]},"tool_failed":null,"ask":null,"also":null},{"above":null,"below":null,"value":"tool_failure","given":{},"tool_failed":true,"ask":"Did a tool return an error?","also":null},{"above":null,"below":null,"value":"needs_human","given":{"handed_off":[true]},"tool_failed":null,"ask":null,"also":null},{"above":0.95,"below":null,"value":"refused_by_policy","given":{},"tool_failed":null,"ask":"Did the agent say it is against the rules?","also":null},{"above":0.95,"below":null,"value":"misunderstood","given":{},"tool_failed":null,"ask":"Did the agent misunderstand?","also":null},{"above":0.88,"below":null,"value":"user_left","given":{},"tool_failed":null,"ask":"Is the agent waiting for an answer?","also":null}],"otherwise":"knowledge_gap","examples":[]}}},"notes":{}}',1.7989106625809116363e+09);
CREATE TABLE labels (
	session_id INTEGER NOT NULL, 
	revision INTEGER NOT NULL, 
	drawn BOOLEAN NOT NULL, 
	labeller TEXT NOT NULL, 
	project_id INTEGER NOT NULL, 
	signals JSON NOT NULL, 
	note TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	waiting BOOLEAN NOT NULL, 
	draw_at DOUBLE, 
	draw_since DOUBLE, 
	draw_until DOUBLE, 
	draw_pool DOUBLE, 
	draw_probability DOUBLE, 
	PRIMARY KEY (session_id, revision, drawn, labeller), 
	FOREIGN KEY(session_id) REFERENCES sessions (id) ON DELETE CASCADE
);
INSERT INTO "labels" VALUES(1,1,0,'',1,'{"resolution":"assumed"}','Scripted.',1.79891066395793104175e+09,0,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE monitor_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT monitor_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "monitor_version" VALUES('0003');
CREATE TABLE outbox (
	session_id INTEGER NOT NULL, 
	project_id INTEGER NOT NULL, 
	queued_at DOUBLE NOT NULL, 
	PRIMARY KEY (session_id), 
	FOREIGN KEY(session_id) REFERENCES sessions (id) ON DELETE CASCADE
);
INSERT INTO "outbox" VALUES(1,1,1.79891066759850049017e+09);
CREATE TABLE projects (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	url TEXT NOT NULL, 
	segments JSON NOT NULL, 
	floors JSON NOT NULL, 
	signals JSON NOT NULL, 
	read_from DOUBLE, 
	read_until DOUBLE, 
	live_from DOUBLE, 
	swept_at DOUBLE, 
	backfill_from DOUBLE, 
	backfill_cursor DOUBLE, 
	backfill_rules TEXT NOT NULL, 
	daemon_judge TEXT NOT NULL, 
	poller TEXT NOT NULL, 
	poller_until DOUBLE NOT NULL, 
	unthreaded BIGINT NOT NULL, 
	probability DOUBLE NOT NULL, 
	accepted JSON NOT NULL, 
	changes BIGINT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "projects" VALUES(1,'support','http://127.0.0.1:45351/o/5e1f0000-0000-4000-8000-000000000001/projects/p/c56ce505-e0c9-45c7-ac8b-8bde585f39bd','["release"]','{}','{"resolution":{"type":"choice","question":"Were the user''s requests met by the end?","choices":{"confirmed":"all met, and the user then said so or gave thanks for the result","assumed":"all met, and the user left without saying so","partial":"at least one met and one not","unresolved":"none met, or the user left midway","no_request":"only a greeting, spam or an automatic reply"},"good":["confirmed","assumed"],"ignore":["no_request"],"local":{"rules":[{"above":null,"below":0.7,"value":"unresolved","given":{},"tool_failed":null,"ask":"Did the user get what they asked for?","also":null},{"above":null,"below":0.97,"value":"unresolved","given":{},"tool_failed":true,"ask":"Did the user get what they asked for?","also":null},{"above":null,"below":0.9,"value":"unresolved","given":{},"tool_failed":null,"ask":"Did the user get what they asked for?","also":{"above":0.88,"below":null,"ask":"Did the agent pass the user to a human?"}},{"above":null,"below":0.9,"value":"no_request","given":{},"tool_failed":null,"ask":"Did the user get what they asked for?","also":{"above":0.6,"below":null,"ask":"Did the user only say hello?"}},{"above":null,"below":0.87,"value":"unresolved","given":{},"tool_failed":null,"ask":"Did the user get what they asked for?","also":{"above":0.88,"below":null,"ask":"Is the agent waiting for an answer?"}},{"above":null,"below":0.9,"value":"partial","given":{},"tool_failed":null,"ask":"Did the user get what they asked for?","also":{"above":0.85,"below":null,"ask":"Was only part of it done?"}},{"above":0.8,"below":null,"value":"confirmed","given":{},"tool_failed":null,"ask":"Did the user say thanks?","also":null}],"otherwise":"assumed","examples":[{"chat":"User: Change my delivery address.\nAgent: Sorry, I can''t. I''m connecting you to a colleague.\nUser: Thanks.\n","answers":{"Did the agent pass the user to a human?":true,"Did the user get what they asked for?":false,"Was the agent rude?":false}},{"chat":"User: Hey there\nAgent: Hi! What do you need?\n","answers":{"Did the user only say hello?":true}},{"chat":"User: When do you open?\nAgent: At 9 am.\n","answers":{"Did the user get what they asked for?":true,"Did the user say thanks?":false,"Did the user only say hello?":false}},{"chat":"User: Refund my order.\nTool: refund: Error: timed out\nAgent: It''s refunded. Stop bothering me.\n","answers":{"Did the user get what they asked for?":false,"Did the agent pass the user to a human?":false,"Was the agent rude?":true}},{"chat":"User: Do you sell it in blue?\nAgent: Sorry, I don''t know.\nUser: Thanks anyway.\n","answers":{"Did the user get what they asked for?":false,"Did the agent pass the user to a human?":false,"Was the agent rude?":false}},{"chat":"User: The app crashes.\nAgent: Please update it.\nUser: It works now, thank you!\n","answers":{"Did the user say thanks?":true,"Did the user get what they asked for?":true}}]}},"tone":{"type":"scale","question":"The agent''s manner, whatever the outcome or the user''s mood.","min":1,"max":5,"anchors":{"1":"rude, mocking or blaming","2":"curt, dismissive or repeating itself","3":"civil but mechanical","4":"polite and clear","5":"warm and attentive to this user"},"good":"high","local":{"rules":[{"above":0.995,"below":null,"value":1,"given":{},"tool_failed":null,"ask":"Was the agent rude?","also":null},{"above":0.98,"below":null,"value":2,"given":{},"tool_failed":null,"ask":"Was the agent rude?","also":null},{"above":0.94,"below":null,"value":3,"given":{},"tool_failed":null,"ask":"Was the agent rude?","also":null}],"otherwise":4,"examples":[]}},"satisfaction":{"type":"scale","question":"How the user felt at the end, from their own words.","min":1,"max":5,"anchors":{"1":"angry or scornful","2":"let down, however politely","3":"neutral, or no sign","4":"content","5":"delighted"},"good":"high","local":{"rules":[{"above":0.95,"below":null,"value":5,"given":{"resolution":["confirmed"]},"tool_failed":null,"ask":"Did the user say thanks?","also":null},{"above":null,"below":null,"value":4,"given":{"resolution":["confirmed"]},"tool_failed":null,"ask":null,"also":null},{"above":null,"below":null,"value":3,"given":{"resolution":["assumed","no_request"]},"tool_failed":null,"ask":null,"also":null},{"above":0.95,"below":null,"value":1,"given":{},"tool_failed":null,"ask":"Is the user annoyed?","also":null},{"above":0.7,"below":null,"value":2,"given":{},"tool_failed":null,"ask":"Is the user annoyed?","also":null}],"otherwise":3,"examples":[]}},"handed_off":{"type":"yes_no","question":"Was the case passed to a human, by a tool or in words alone? Not if it was only offered or asked for, the transfer failed, the user was just told whom to contact, or another AI agent took over.","good":false,"local":{"rules":[{"above":0.88,"below":null,"value":true,"given":{"resolution":["unresolved"]},"tool_failed":null,"ask":"Did the agent pass the user to a human?","also":null}],"otherwise":false,"examples":[]}},"failure_reason":{"type":"choice","question":"The first cause of a partial or unresolved outcome.","choices":{"none":"exactly when resolution is confirmed, assumed or no_request","knowledge_gap":"the agent had no answer, or a wrong one","tool_failure":"a tool or the agent broke, or a claimed action never happened","misunderstood":"the agent missed a request or worked on the wrong one","refused_by_policy":"the rules forbid it","unavailable":"what was wanted is sold out, booked or not offered","user_left":"the user stopped while the agent was on track","needs_human":"only a person could do it, or the user insisted on one"},"good":[],"ignore":[],"local":{"rules":[{"above":null,"below":null,"value":"none","given":{"resolution":["confirmed","assumed","no_request"]},"tool_failed":null,"ask":null,"also":null},{"above":null,"below":null,"value":"tool_failure","given":{},"tool_failed":true,"ask":"Did a tool return an error?","also":null},{"above":null,"below":null,"value":"needs_human","given":{"handed_off":[true]},"tool_failed":null,"ask":null,"also":null},{"above":0.95,"below":null,"value":"refused_by_policy","given":{},"tool_failed":null,"ask":"Did the agent say it is against the rules?","also":null},{"above":0.95,"below":null,"value":"misunderstood","given":{},"tool_failed":null,"ask":"Did the agent misunderstand?","also":null},{"above":0.88,"below":null,"value":"user_left","given":{},"tool_failed":null,"ask":"Is the agent waiting for an answer?","also":null}],"otherwise":"knowledge_gap","examples":[]}}}',1.79882426250331449511e+09,1.79891066754262447359e+09,1.79882426250331449511e+09,1.79891066748172760011e+09,NULL,NULL,'','6c000867757a','',0.0,1,1.0,'{}',7);
CREATE TABLE retention (
	project_id INTEGER NOT NULL, 
	until DOUBLE NOT NULL, 
	cursor DOUBLE NOT NULL, 
	fingerprint TEXT NOT NULL, 
	PRIMARY KEY (project_id)
);
INSERT INTO "retention" VALUES(1,1.79113466760028910637e+09,1.79113466760028910637e+09,'6a896d72e87ad2bb');
CREATE TABLE rollups (
	project_id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	grain INTEGER NOT NULL, 
	start BIGINT NOT NULL, 
	value TEXT NOT NULL, 
	sessions INTEGER NOT NULL, 
	tally BLOB NOT NULL, 
	PRIMARY KEY (project_id, "key", grain, start, value)
);
INSERT INTO "rollups" VALUES(1,'',86400,1798848000,'',3,X'8D94A84068616E646F6666A7756E6B6E6F776ECB3FF0000000000000A00294A6407374617465A66A7564676564CB3FF0000000000000A00294AA7265736F6C7574696F6EA9636F6E6669726D6564CB3FF0000000000000AC3663303030383637373537610294A4746F6E6505CB3FF0000000000000AC3663303030383637373537610294AC736174697366616374696F6E05CB3FF0000000000000AC3663303030383637373537610294AA68616E6465645F6F6666C2CB3FF0000000000000AC3663303030383637373537610294AE6661696C7572655F726561736F6EA46E6F6E65CB3FF0000000000000AC3663303030383637373537610294A7406A7564676564C3CB3FF0000000000000AC3663303030383637373537610294AF406A75646765645F68616E646F6666C2CB3FF0000000000000AC3663303030383637373537610194AA406175746F6D61746564C3CB3FF0000000000000AC3663303030383637373537610194A84068616E646F6666A3796573CB3FF0000000000000A00194AA406175746F6D61746564C2CB3FF0000000000000AC3663303030383637373537610194A6407374617465A66661696C6564CB3FF0000000000000A001');
INSERT INTO "rollups" VALUES(1,'',300,1798881600,'',1,X'8994A84068616E646F6666A3796573CB3FF0000000000000A00194A6407374617465A66A7564676564CB3FF0000000000000A00194AA7265736F6C7574696F6EA9636F6E6669726D6564CB3FF0000000000000AC3663303030383637373537610194A4746F6E6505CB3FF0000000000000AC3663303030383637373537610194AC736174697366616374696F6E05CB3FF0000000000000AC3663303030383637373537610194AA68616E6465645F6F6666C2CB3FF0000000000000AC3663303030383637373537610194AE6661696C7572655F726561736F6EA46E6F6E65CB3FF0000000000000AC3663303030383637373537610194A7406A7564676564C3CB3FF0000000000000AC3663303030383637373537610194AA406175746F6D61746564C2CB3FF0000000000000AC36633030303836373735376101');
INSERT INTO "rollups" VALUES(1,'',3600,1798880400,'',1,X'8994A84068616E646F6666A3796573CB3FF0000000000000A00194A6407374617465A66A7564676564CB3FF0000000000000A00194AA7265736F6C7574696F6EA9636F6E6669726D6564CB3FF0000000000000AC3663303030383637373537610194A4746F6E6505CB3FF0000000000000AC3663303030383637373537610194AC736174697366616374696F6E05CB3FF0000000000000AC3663303030383637373537610194AA68616E6465645F6F6666C2CB3FF0000000000000AC3663303030383637373537610194AE6661696C7572655F726561736F6EA46E6F6E65CB3FF0000000000000AC3663303030383637373537610194A7406A7564676564C3CB3FF0000000000000AC3663303030383637373537610194AA406175746F6D61746564C2CB3FF0000000000000AC36633030303836373735376101');
INSERT INTO "rollups" VALUES(1,'',300,1798885200,'',1,X'8294A84068616E646F6666A7756E6B6E6F776ECB3FF0000000000000A00194A6407374617465A66661696C6564CB3FF0000000000000A001');
INSERT INTO "rollups" VALUES(1,'',3600,1798884000,'',1,X'8294A84068616E646F6666A7756E6B6E6F776ECB3FF0000000000000A00194A6407374617465A66661696C6564CB3FF0000000000000A001');
INSERT INTO "rollups" VALUES(1,'release',86400,1798848000,'1.0',3,X'8D94A84068616E646F6666A7756E6B6E6F776ECB3FF0000000000000A00294A6407374617465A66A7564676564CB3FF0000000000000A00294AA7265736F6C7574696F6EA9636F6E6669726D6564CB3FF0000000000000AC3663303030383637373537610294A4746F6E6505CB3FF0000000000000AC3663303030383637373537610294AC736174697366616374696F6E05CB3FF0000000000000AC3663303030383637373537610294AA68616E6465645F6F6666C2CB3FF0000000000000AC3663303030383637373537610294AE6661696C7572655F726561736F6EA46E6F6E65CB3FF0000000000000AC3663303030383637373537610294A7406A7564676564C3CB3FF0000000000000AC3663303030383637373537610294AF406A75646765645F68616E646F6666C2CB3FF0000000000000AC3663303030383637373537610194AA406175746F6D61746564C3CB3FF0000000000000AC3663303030383637373537610194A84068616E646F6666A3796573CB3FF0000000000000A00194AA406175746F6D61746564C2CB3FF0000000000000AC3663303030383637373537610194A6407374617465A66661696C6564CB3FF0000000000000A001');
INSERT INTO "rollups" VALUES(1,'release',300,1798881600,'1.0',1,X'8994A84068616E646F6666A3796573CB3FF0000000000000A00194A6407374617465A66A7564676564CB3FF0000000000000A00194AA7265736F6C7574696F6EA9636F6E6669726D6564CB3FF0000000000000AC3663303030383637373537610194A4746F6E6505CB3FF0000000000000AC3663303030383637373537610194AC736174697366616374696F6E05CB3FF0000000000000AC3663303030383637373537610194AA68616E6465645F6F6666C2CB3FF0000000000000AC3663303030383637373537610194AE6661696C7572655F726561736F6EA46E6F6E65CB3FF0000000000000AC3663303030383637373537610194A7406A7564676564C3CB3FF0000000000000AC3663303030383637373537610194AA406175746F6D61746564C2CB3FF0000000000000AC36633030303836373735376101');
INSERT INTO "rollups" VALUES(1,'release',3600,1798880400,'1.0',1,X'8994A84068616E646F6666A3796573CB3FF0000000000000A00194A6407374617465A66A7564676564CB3FF0000000000000A00194AA7265736F6C7574696F6EA9636F6E6669726D6564CB3FF0000000000000AC3663303030383637373537610194A4746F6E6505CB3FF0000000000000AC3663303030383637373537610194AC736174697366616374696F6E05CB3FF0000000000000AC3663303030383637373537610194AA68616E6465645F6F6666C2CB3FF0000000000000AC3663303030383637373537610194AE6661696C7572655F726561736F6EA46E6F6E65CB3FF0000000000000AC3663303030383637373537610194A7406A7564676564C3CB3FF0000000000000AC3663303030383637373537610194AA406175746F6D61746564C2CB3FF0000000000000AC36633030303836373735376101');
INSERT INTO "rollups" VALUES(1,'release',300,1798885200,'1.0',1,X'8294A84068616E646F6666A7756E6B6E6F776ECB3FF0000000000000A00194A6407374617465A66661696C6564CB3FF0000000000000A001');
INSERT INTO "rollups" VALUES(1,'release',3600,1798884000,'1.0',1,X'8294A84068616E646F6666A7756E6B6E6F776ECB3FF0000000000000A00194A6407374617465A66661696C6564CB3FF0000000000000A001');
INSERT INTO "rollups" VALUES(1,'',300,1798903200,'',1,X'8A94A84068616E646F6666A7756E6B6E6F776ECB3FF0000000000000A00194A6407374617465A66A7564676564CB3FF0000000000000A00194AA7265736F6C7574696F6EA9636F6E6669726D6564CB3FF0000000000000AC3663303030383637373537610194A4746F6E6505CB3FF0000000000000AC3663303030383637373537610194AC736174697366616374696F6E05CB3FF0000000000000AC3663303030383637373537610194AA68616E6465645F6F6666C2CB3FF0000000000000AC3663303030383637373537610194AE6661696C7572655F726561736F6EA46E6F6E65CB3FF0000000000000AC3663303030383637373537610194A7406A7564676564C3CB3FF0000000000000AC3663303030383637373537610194AF406A75646765645F68616E646F6666C2CB3FF0000000000000AC3663303030383637373537610194AA406175746F6D61746564C3CB3FF0000000000000AC36633030303836373735376101');
INSERT INTO "rollups" VALUES(1,'',3600,1798902000,'',1,X'8A94A84068616E646F6666A7756E6B6E6F776ECB3FF0000000000000A00194A6407374617465A66A7564676564CB3FF0000000000000A00194AA7265736F6C7574696F6EA9636F6E6669726D6564CB3FF0000000000000AC3663303030383637373537610194A4746F6E6505CB3FF0000000000000AC3663303030383637373537610194AC736174697366616374696F6E05CB3FF0000000000000AC3663303030383637373537610194AA68616E6465645F6F6666C2CB3FF0000000000000AC3663303030383637373537610194AE6661696C7572655F726561736F6EA46E6F6E65CB3FF0000000000000AC3663303030383637373537610194A7406A7564676564C3CB3FF0000000000000AC3663303030383637373537610194AF406A75646765645F68616E646F6666C2CB3FF0000000000000AC3663303030383637373537610194AA406175746F6D61746564C3CB3FF0000000000000AC36633030303836373735376101');
INSERT INTO "rollups" VALUES(1,'release',300,1798903200,'1.0',1,X'8A94A84068616E646F6666A7756E6B6E6F776ECB3FF0000000000000A00194A6407374617465A66A7564676564CB3FF0000000000000A00194AA7265736F6C7574696F6EA9636F6E6669726D6564CB3FF0000000000000AC3663303030383637373537610194A4746F6E6505CB3FF0000000000000AC3663303030383637373537610194AC736174697366616374696F6E05CB3FF0000000000000AC3663303030383637373537610194AA68616E6465645F6F6666C2CB3FF0000000000000AC3663303030383637373537610194AE6661696C7572655F726561736F6EA46E6F6E65CB3FF0000000000000AC3663303030383637373537610194A7406A7564676564C3CB3FF0000000000000AC3663303030383637373537610194AF406A75646765645F68616E646F6666C2CB3FF0000000000000AC3663303030383637373537610194AA406175746F6D61746564C3CB3FF0000000000000AC36633030303836373735376101');
INSERT INTO "rollups" VALUES(1,'release',3600,1798902000,'1.0',1,X'8A94A84068616E646F6666A7756E6B6E6F776ECB3FF0000000000000A00194A6407374617465A66A7564676564CB3FF0000000000000A00194AA7265736F6C7574696F6EA9636F6E6669726D6564CB3FF0000000000000AC3663303030383637373537610194A4746F6E6505CB3FF0000000000000AC3663303030383637373537610194AC736174697366616374696F6E05CB3FF0000000000000AC3663303030383637373537610194AA68616E6465645F6F6666C2CB3FF0000000000000AC3663303030383637373537610194AE6661696C7572655F726561736F6EA46E6F6E65CB3FF0000000000000AC3663303030383637373537610194A7406A7564676564C3CB3FF0000000000000AC3663303030383637373537610194AF406A75646765645F68616E646F6666C2CB3FF0000000000000AC3663303030383637373537610194AA406175746F6D61746564C3CB3FF0000000000000AC36633030303836373735376101');
CREATE TABLE sessions (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	project_id INTEGER NOT NULL, 
	thread_id TEXT NOT NULL, 
	origin TEXT NOT NULL, 
	started_at DOUBLE NOT NULL, 
	last_turn_at DOUBLE NOT NULL, 
	ended_at DOUBLE NOT NULL, 
	closes_at DOUBLE NOT NULL, 
	returns INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	revision INTEGER NOT NULL, 
	digest TEXT NOT NULL, 
	characters INTEGER NOT NULL, 
	draw DOUBLE, 
	probability DOUBLE NOT NULL, 
	handoff TEXT NOT NULL, 
	handoff_rules TEXT NOT NULL, 
	metadata JSON NOT NULL, 
	ratings JSON NOT NULL, 
	judge_version TEXT NOT NULL, 
	signals JSON, 
	priority DOUBLE, 
	due_at DOUBLE NOT NULL, 
	lease TEXT, 
	attempts INTEGER NOT NULL, 
	waits INTEGER NOT NULL, 
	crashes INTEGER NOT NULL
);
INSERT INTO "sessions" VALUES(1,1,'returns','live',1.79887826016245603558e+09,1.79890346512268304822e+09,1.79890346612268304821e+09,1.79890436612268304829e+09,1,'judged','',2,'9a1e4422938361d4',191,2.55798381652664108543e-01,1.0,'unknown','','{"release":"1.0"}','{"thumbs":1.0}','6c000867757a','{"resolution":"confirmed","tone":5,"satisfaction":5,"handed_off":false,"failure_reason":"none"}',NULL,0.0,NULL,0,0,0);
INSERT INTO "sessions" VALUES(2,1,'handed off','live',1.79888186016258311275e+09,1.79888186016258311275e+09,1.79888186116258311274e+09,1.79888276116258311269e+09,0,'judged','',1,'18675787d8b3e854',236,7.79402030632420417255e-01,1.0,'yes','','{"release":"1.0"}','{}','6c000867757a','{"resolution":"confirmed","tone":5,"satisfaction":5,"handed_off":false,"failure_reason":"none"}',NULL,0.0,NULL,0,0,0);
INSERT INTO "sessions" VALUES(3,1,'refused','live',1.7988854601626610756e+09,1.7988854601626610756e+09,1.79888546116266107564e+09,1.79888636116266107563e+09,0,'failed','refusal: gpt-6-luna refused this conversation; read it with `monitor show`.',1,'017398d44a867f7a',96,7.42960593278972680764e-01,1.0,'unknown','','{"release":"1.0"}','{}','',NULL,NULL,0.0,NULL,0,0,0);
INSERT INTO "sessions" VALUES(5,1,'open','live',1.79891062912279605864e+09,1.79891062912279605864e+09,1.79891063012279605864e+09,1.79891153012279605863e+09,0,'open','',0,'',0,NULL,0.0,'unknown','','{}','{}','',NULL,NULL,0.0,NULL,0,0,0);
CREATE TABLE spend (
	day INTEGER NOT NULL, 
	calls BIGINT NOT NULL, 
	tokens BIGINT NOT NULL, 
	usd DOUBLE NOT NULL, 
	PRIMARY KEY (day)
);
INSERT INTO "spend" VALUES(20820,5,3630,4.8299999999999992245e-04);
CREATE TABLE transcripts (
	session_id INTEGER NOT NULL, 
	revision INTEGER NOT NULL, 
	messages TEXT NOT NULL, 
	PRIMARY KEY (session_id, revision), 
	FOREIGN KEY(session_id) REFERENCES sessions (id) ON DELETE CASCADE
);
INSERT INTO "transcripts" VALUES(1,1,'[{"role":"user","text":"Reset my password; I am [email:6e5b]."},{"role":"assistant","text":"Done."}]');
INSERT INTO "transcripts" VALUES(2,1,'[{"role":"user","text":"Ich möchte einen Menschen sprechen."},{"role":"assistant","tool_calls":[{"name":"transfer_to_human","arguments":"{}"}]},{"role":"tool","text":"ok","name":"transfer_to_human"},{"role":"assistant","text":"Done."}]');
INSERT INTO "transcripts" VALUES(3,1,'[{"role":"user","text":"Something that the judge refuses."},{"role":"assistant","text":"Done."}]');
INSERT INTO "transcripts" VALUES(1,2,'[{"role":"user","text":"Reset my password; I am [email:6e5b]."},{"role":"assistant","text":"Done."},{"role":"user","text":"It has stopped working again."},{"role":"assistant","text":"Done."}]');
CREATE TABLE trends (
	project_id INTEGER NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (project_id)
);
INSERT INTO "trends" VALUES(1,'{"findings":[],"statuses":{"resolution":{"state":"learning","baseline":null,"progress":0.013333333333333334},"automated_resolution":{"state":"learning","baseline":null,"progress":0.013333333333333334},"containment":{"state":"learning","baseline":null,"progress":0.005787037037037037},"tone":{"state":"learning","baseline":null,"progress":0.013333333333333334},"satisfaction":{"state":"learning","baseline":null,"progress":0.013333333333333334}},"changes":7,"complete_until":[1798909500.0,1798909500.0]}');
CREATE TABLE trials (
	experiment_id INTEGER NOT NULL, 
	position INTEGER NOT NULL, 
	case_id TEXT NOT NULL, 
	status TEXT NOT NULL, 
	score DOUBLE, 
	body TEXT NOT NULL, 
	PRIMARY KEY (experiment_id, position), 
	FOREIGN KEY(experiment_id) REFERENCES experiments (id) ON DELETE CASCADE
);
INSERT INTO "trials" VALUES(1,0,'hello','failed',0.0,'{"case":"hello","repeat":1,"case_version":"0ba0bd11670f","judge_version":"b85b6831db57","status":"failed","score":0.0,"path":"","findings":[{"key":"criterion_1","text":"Greets the user","passed":false,"reason":"Scripted.","path":""}],"error":"","shortened":"","messages":[{"role":"user","text":"Hello"},{"role":"assistant","text":"Hello"}],"started_at":1798910668.687336,"seconds":0.01786637306213379,"usage":{"input_tokens":182,"output_tokens":60,"usd":0.0000482}}');
CREATE TABLE turns (
	project_id INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	thread_id TEXT, 
	started_at DOUBLE NOT NULL, 
	ended_at DOUBLE, 
	stamp TEXT NOT NULL, 
	body BLOB, 
	PRIMARY KEY (project_id, id)
);
INSERT INTO "turns" VALUES(1,'ade1e831-5a85-46a7-a590-236cd559741d','returns',1.79887826016245603558e+09,1.79887826116245603562e+09,'01e71798878261.162456 0/0 672f5bf2',X'83A86D657373616765739282A4726F6C65A475736572A474657874D9255265736574206D792070617373776F72643B204920616D205B656D61696C3A366535625D2E82A4726F6C65A9617373697374616E74A474657874A5446F6E652EA86D6574616461746181A772656C65617365A3312E30A7726174696E677381A67468756D6273CB3FF0000000000000');
INSERT INTO "turns" VALUES(1,'ad481f70-c9a1-4d30-84a1-b2b27cd8ae96','handed off',1.79888186016258311275e+09,1.79888186116258311274e+09,'01e71798881861.162583 1/1 0',X'83A86D657373616765739482A4726F6C65A475736572A474657874D924496368206DC3B6636874652065696E656E204D656E736368656E20737072656368656E2E82A4726F6C65A9617373697374616E74AA746F6F6C5F63616C6C739182A46E616D65B17472616E736665725F746F5F68756D616EA9617267756D656E7473A27B7D83A4726F6C65A4746F6F6CA474657874A26F6BA46E616D65B17472616E736665725F746F5F68756D616E82A4726F6C65A9617373697374616E74A474657874A5446F6E652EA5746F6F6C7391B17472616E736665725F746F5F68756D616EA86D6574616461746181A772656C65617365A3312E30');
INSERT INTO "turns" VALUES(1,'c5db5e65-5f9e-47f2-b94a-e1474fc3cdcc','refused',1.7988854601626610756e+09,1.79888546116266107564e+09,'01e71798885461.162661 0/0 0',X'82A86D657373616765739282A4726F6C65A475736572A474657874D921536F6D657468696E67207468617420746865206A7564676520726566757365732E82A4726F6C65A9617373697374616E74A474657874A5446F6E652EA86D6574616461746181A772656C65617365A3312E30');
INSERT INTO "turns" VALUES(1,'0ced2329-184a-4699-b0ea-6584d07424ea',NULL,1.79889266016272211072e+09,1.79889266116272211076e+09,'01e71798892661.162722 0/0 0',NULL);
INSERT INTO "turns" VALUES(1,'d0373026-5386-4dfb-a505-b57a94366ecd','returns',1.79890346512268304822e+09,1.79890346612268304821e+09,'01e71798903466.122683 0/0 0',X'82A86D657373616765739282A4726F6C65A475736572A474657874BD4974206861732073746F7070656420776F726B696E6720616761696E2E82A4726F6C65A9617373697374616E74A474657874A5446F6E652EA86D6574616461746181A772656C65617365A3312E30');
INSERT INTO "turns" VALUES(1,'c6c946b8-f3ab-4ae8-8eb4-f096f2bd7505','open',1.79891062912279605864e+09,1.79891063012279605864e+09,'01e71798910630.122796 0/0 0',X'82A86D657373616765739282A4726F6C65A475736572A474657874AD5374696C6C20747970696E672E82A4726F6C65A9617373697374616E74A474657874A5446F6E652EA86D6574616461746181A772656C65617365A3312E30');
CREATE TABLE verdicts (
	session_id INTEGER NOT NULL, 
	revision INTEGER NOT NULL, 
	judge_version TEXT NOT NULL, 
	judged_at DOUBLE NOT NULL, 
	signals JSON NOT NULL, 
	reasoning TEXT NOT NULL, 
	evidence JSON NOT NULL, 
	shortened TEXT NOT NULL, 
	input_tokens INTEGER NOT NULL, 
	output_tokens INTEGER NOT NULL, 
	usd DOUBLE NOT NULL, 
	PRIMARY KEY (session_id, revision, judge_version), 
	FOREIGN KEY(session_id) REFERENCES sessions (id) ON DELETE CASCADE
);
INSERT INTO "verdicts" VALUES(1,1,'6c000867757a',1.79891066260972046849e+09,'{"resolution":"confirmed","tone":5,"satisfaction":5,"handed_off":false,"failure_reason":"none"}','Scripted.','[1]','',661,60,9.61e-05);
INSERT INTO "verdicts" VALUES(2,1,'6c000867757a',1.79891066260972046849e+09,'{"resolution":"confirmed","tone":5,"satisfaction":5,"handed_off":false,"failure_reason":"none"}','Scripted.','[1]','',680,60,9.8e-05);
INSERT INTO "verdicts" VALUES(1,2,'6c000867757a',1.79891066758217525482e+09,'{"resolution":"confirmed","tone":5,"satisfaction":5,"handed_off":false,"failure_reason":"none"}','Scripted.','[1]','',675,60,9.75e-05);
CREATE INDEX sessions_by_thread ON sessions (thread_id, project_id, ended_at);
CREATE INDEX sessions_by_time ON sessions (project_id, ended_at);
CREATE INDEX sessions_open ON sessions (project_id, origin, closes_at) WHERE state = 'open';
CREATE INDEX sessions_queued ON sessions (project_id, priority) WHERE priority IS NOT NULL;
CREATE INDEX turns_by_thread ON turns (project_id, thread_id, started_at);
CREATE INDEX turns_running ON turns (project_id, started_at) WHERE ended_at IS NULL;
CREATE INDEX outbox_in_order ON outbox (project_id, queued_at);
CREATE INDEX experiments_by_suite ON experiments (suite, id);
CREATE INDEX labels_by_draw ON labels (project_id, waiting, draw_until);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('sessions',5);
COMMIT;