PRAGMA journal_mode = WAL;
BEGIN TRANSACTION;
CREATE TABLE cells (
    number    INTEGER PRIMARY KEY,
    id        TEXT NOT NULL UNIQUE,
    run_id    TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    task      TEXT NOT NULL,
    task_hash TEXT NOT NULL REFERENCES tasks,
    model     TEXT NOT NULL,
    harness   TEXT NOT NULL,
    repeat    INTEGER NOT NULL,
    memory_mb INTEGER NOT NULL,
    status    TEXT NOT NULL DEFAULT 'queued',
    -- Copied from the episode and the latest grade, so that a leaderboard reads no JSON.
    ended_by       TEXT,
    sandbox        TEXT,
    seconds        REAL,
    steps          INTEGER,
    input_tokens   INTEGER NOT NULL DEFAULT 0,
    output_tokens  INTEGER NOT NULL DEFAULT 0,
    agent_cost_usd REAL,
    judge_cost_usd REAL DEFAULT 0,
    score          REAL,
    automated      REAL,
    judge          REAL,
    judge_model    TEXT,
    error          TEXT
, configuration_id TEXT, cached_tokens INTEGER, reasoning_tokens INTEGER, estimated_calls INTEGER NOT NULL DEFAULT 0, grade_number INTEGER, override REAL, trial INTEGER, user_cost_usd REAL DEFAULT 0, is_retry INTEGER NOT NULL DEFAULT 0, import_digest TEXT, claimed_at REAL);
INSERT INTO "cells" VALUES(1,'run-1.essay.1','run-1','essay','2eeca293880a89d80548a3f89a8c8c4ad8000a511848e7a27eb73c6b84ce0f2a','priced','builtin',1,300,'needs_judge','finished','docker',1.31,2,300,60,3.00000000000000044408e-01,0.0,NULL,1.0,NULL,NULL,NULL,'0a1f015fa800',0,0,0,2,NULL,NULL,0.0,0,NULL,1.79851696910391068459e+09);
INSERT INTO "cells" VALUES(2,'run-1.faulty.1','run-1','faulty','21cf4d57d758195867e48e28465ea9c7d7f5c1453656675a9c2234cce25de8e0','priced','builtin',1,300,'error','finished','docker',1.327,2,300,60,3.00000000000000044408e-01,0.0,NULL,NULL,NULL,NULL,'{"kind":"grader","message":"The checks raised ZeroDivisionError: division by zero","stops_run":false,"cause":""}','0a1f015fa800',0,0,0,3,NULL,NULL,0.0,0,NULL,1.79851696914310836788e+09);
INSERT INTO "cells" VALUES(3,'run-1.sum.1','run-1','sum','d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34','priced','builtin',1,300,'scored','finished','docker',1.293,2,300,60,3.00000000000000044408e-01,0.0,1.0,1.0,NULL,NULL,NULL,'0a1f015fa800',0,0,0,1,NULL,NULL,0.0,0,NULL,1.79851696918456339839e+09);
INSERT INTO "cells" VALUES(4,'run-2.essay.1','run-2','essay','2eeca293880a89d80548a3f89a8c8c4ad8000a511848e7a27eb73c6b84ce0f2a','none','oracle',1,100,'scored','finished','docker',0.051,1,0,0,0.0,NULL,0.8,1.0,0.5,'openai/judge-2',NULL,'79bbec474f23',0,0,0,5,NULL,NULL,0.0,0,NULL,1798516994.22655);
INSERT INTO "cells" VALUES(5,'run-3.sum.1','run-3','sum','d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34','openai/down','builtin',1,300,'error',NULL,'docker',0.04,0,0,0,0.0,0.0,NULL,NULL,NULL,NULL,'{"kind":"provider","message":"openai/down failed: litellm.InternalServerError: InternalServerError: OpenAIException - scripted failure (The call went to 127.0.0.1:40031.)","stops_run":false,"cause":"passing"}','e8d5d69815ff',0,0,0,NULL,NULL,NULL,0.0,0,NULL,1.7985170058407151699e+09);
INSERT INTO "cells" VALUES(6,'run-4.sum.1','run-4','sum','d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34','mine','self',1,0,'scored','finished','docker',0.327,1,0,0,0.0,0.0,0.5,0.5,NULL,NULL,NULL,'f32ba88540bb',0,0,0,6,NULL,NULL,0.0,0,NULL,1.79851702032892322535e+09);
INSERT INTO "cells" VALUES(7,'run-5.sum.1','run-5','sum','d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34','none','submitted',1,0,'scored','finished','docker',0.0,0,0,0,0.0,0.0,1.0,1.0,NULL,NULL,NULL,NULL,0,0,0,7,NULL,NULL,0.0,1,NULL,1.79851702623450827598e+09);
INSERT INTO "cells" VALUES(8,'run-6.sum.1','run-6','sum','d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34','m-7b','hermes',1,0,'scored','finished',NULL,NULL,NULL,0,0,NULL,0.0,0.25,0.25,NULL,NULL,NULL,NULL,NULL,NULL,0,8,NULL,NULL,0.0,0,NULL,NULL);
INSERT INTO "cells" VALUES(9,'run-8.report-clash.1','run-8','report-clash','f8b235dfd02e3911b2c83f7f144efa0a66c03a0c1969cbccf1a1247aa3b6d586','none','oracle',1,100,'scored','finished','docker',1.421,1,0,0,0.0,0.0,1.0,1.0,NULL,NULL,NULL,'79bbec474f23',0,0,0,9,NULL,NULL,0.0,0,NULL,1.79851703210681653022e+09);
INSERT INTO "cells" VALUES(10,'run-9.apart.1','run-9','apart','46e127c49a50e6b2f4389ae67d2c57b06a2dc426d4155a8323b8f091c9579605','none','oracle',1,100,'scored','finished','docker',0.111,1,0,0,0.0,0.0,1.0,1.0,NULL,NULL,NULL,'79bbec474f23',0,0,0,11,NULL,NULL,0.0,0,NULL,1.79851704298512291915e+09);
INSERT INTO "cells" VALUES(11,'run-9.together.1','run-9','together','6bc724c8e791b8ce6e0a7983fa661f751984ab2f82f7530a06874926e301dd1b','none','oracle',1,100,'scored','finished','docker',0.164,1,0,0,0.0,0.0,1.0,1.0,NULL,NULL,NULL,'79bbec474f23',0,0,0,10,NULL,NULL,0.0,0,NULL,1.79851704316547727578e+09);
INSERT INTO "cells" VALUES(12,'run-10.sum.1','run-10','sum','d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34','priced','builtin+careful',1,300,'scored','finished','docker',1.44,1,200,40,0.2,0.0,0.75,0.5,NULL,NULL,NULL,'f391db34482c',0,0,0,12,0.75,NULL,0.0,0,NULL,1.79851705528518724438e+09);
INSERT INTO "cells" VALUES(13,'run-11.sum.1','run-11','sum','d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34','openai/better','builtin+careful',1,300,'scored','finished','docker',1.183,1,200,40,NULL,0.0,1.0,1.0,NULL,NULL,NULL,'56ef95703970',0,0,0,13,NULL,NULL,0.0,0,NULL,1.7985170782053220272e+09);
INSERT INTO "cells" VALUES(14,'run-12.scripted.1','run-12','scripted','2d54e76e32773e7d26c488db048c40b50d151bf7a642f23e91720e8c2cf3252e','priced','builtin',1,300,'scored','finished','docker',1.601,2,400,80,0.4,0.0,1.0,1.0,NULL,NULL,NULL,'ea3d3035c26c',0,0,0,15,NULL,NULL,0.0,0,NULL,1.79851709529879856108e+09);
INSERT INTO "cells" VALUES(15,'run-12.simulated.1','run-12','simulated','891e80f3c567bd4d7bfc467b32d741e2ad2e51335c555f338aa570d40a3acfdb','priced','builtin',1,300,'scored','finished','docker',1.318,1,300,60,3.00000000000000044408e-01,0.0,1.0,1.0,NULL,NULL,NULL,'ea3d3035c26c',0,0,0,14,NULL,NULL,NULL,0,NULL,1.79851709535534405714e+09);
CREATE TABLE configurations (
    id            TEXT PRIMARY KEY,
    configuration TEXT NOT NULL
);
INSERT INTO "configurations" VALUES('0a1f015fa800','{"endpoint": "http://127.0.0.1:40031/v1", "harness": "builtin", "harness_version": "0.2.0", "model": "openai/priced"}');
INSERT INTO "configurations" VALUES('79bbec474f23','{"harness": "oracle", "harness_version": "0.1.0"}');
INSERT INTO "configurations" VALUES('e8d5d69815ff','{"endpoint": "http://127.0.0.1:40031/v1", "harness": "builtin", "harness_version": "0.2.0", "model": "openai/down"}');
INSERT INTO "configurations" VALUES('f32ba88540bb','{"harness": "self"}');
INSERT INTO "configurations" VALUES('f391db34482c','{"endpoint": "http://127.0.0.1:40031/v1", "harness": "builtin", "harness_version": "0.2.0", "model": "openai/priced", "variants": {"careful": "ace610658993"}}');
INSERT INTO "configurations" VALUES('56ef95703970','{"endpoint": "http://127.0.0.1:40031/v1", "fork": "run-10.sum.1 from step 3 with hint 1c1b241e", "harness": "builtin", "harness_version": "0.2.0", "model": "openai/better", "variants": {"careful": "ace610658993"}}');
INSERT INTO "configurations" VALUES('ea3d3035c26c','{"endpoint": "http://127.0.0.1:40031/v1", "harness": "builtin", "harness_version": "0.2.0", "model": "openai/priced", "user_model": "openai/judge-user"}');
CREATE TABLE episodes (
    cell_id TEXT PRIMARY KEY REFERENCES cells (id) ON DELETE CASCADE,
    episode TEXT NOT NULL
);
INSERT INTO "episodes" VALUES('run-1.faulty.1','{"ended_by":"finished","staged":"c9586672a6afd3e3eeb4709b4e318f6e998aa8e98d45a020841386a510075829","workspace":"c8547d0593daf555e9af99e4977cad734073be7e2a9130d888210d51f3aa50ea","trace":"772a998f5bdc3a5ebd0270990668b8a188aa45be41847af87f44098dab05a47b","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","setting":{"task_hash":"21cf4d57d758195867e48e28465ea9c7d7f5c1453656675a9c2234cce25de8e0","sandbox":"docker","image":"sha256:7b96f2cc0a357464662c4d9af4ae409a4bc7e0650824982ad236d46140ed9d46","harness_version":"0.2.0","model":"openai/priced","timeout_seconds":120.0,"limits":{}},"seconds":1.327,"steps":2,"usage":{"input_tokens":300,"output_tokens":60,"priced_usd":0.30000000000000004}}');
INSERT INTO "episodes" VALUES('run-1.essay.1','{"ended_by":"finished","staged":"c9586672a6afd3e3eeb4709b4e318f6e998aa8e98d45a020841386a510075829","workspace":"c8547d0593daf555e9af99e4977cad734073be7e2a9130d888210d51f3aa50ea","trace":"021b97ed5084e1fe57e14f2a769d50f662ab55366d2db5fdf6d4d3b851fda2f9","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","setting":{"task_hash":"2eeca293880a89d80548a3f89a8c8c4ad8000a511848e7a27eb73c6b84ce0f2a","sandbox":"docker","image":"sha256:7b96f2cc0a357464662c4d9af4ae409a4bc7e0650824982ad236d46140ed9d46","harness_version":"0.2.0","model":"openai/priced","timeout_seconds":120.0,"limits":{}},"seconds":1.31,"steps":2,"usage":{"input_tokens":300,"output_tokens":60,"priced_usd":0.30000000000000004}}');
INSERT INTO "episodes" VALUES('run-1.sum.1','{"ended_by":"finished","staged":"092fa0b453551d005dae63ddfc176e62346b982d821a598c8d92dc07e265546c","workspace":"d3b3d9678ec187001c222dfab47e32b5d0c761ad324adbc93106011ea6316a46","trace":"a428b3b4d903f5f2234e8196641483d03370e32b1146719a81c256081f4b42d2","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","setting":{"task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","sandbox":"docker","image":"sha256:7b96f2cc0a357464662c4d9af4ae409a4bc7e0650824982ad236d46140ed9d46","harness_version":"0.2.0","model":"openai/priced","timeout_seconds":120.0,"limits":{}},"seconds":1.293,"startup_seconds":0.075,"steps":2,"usage":{"input_tokens":300,"output_tokens":60,"priced_usd":0.30000000000000004}}');
INSERT INTO "episodes" VALUES('run-2.essay.1','{"ended_by":"finished","staged":"c9586672a6afd3e3eeb4709b4e318f6e998aa8e98d45a020841386a510075829","workspace":"488435336b6f0c8e5cc25aea6bb6809bdedc9fadced916c156c532d75eeaa2ef","trace":"b6765c9aa0e1aba98632d11d7613c0d7d58afdc530dfccdda8f0cfe34fe7e638","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","setting":{"task_hash":"2eeca293880a89d80548a3f89a8c8c4ad8000a511848e7a27eb73c6b84ce0f2a","sandbox":"docker","image":"sha256:7b96f2cc0a357464662c4d9af4ae409a4bc7e0650824982ad236d46140ed9d46","harness_version":"0.1.0","timeout_seconds":120.0,"limits":{}},"seconds":0.051,"steps":1,"saw_grading":true}');
INSERT INTO "episodes" VALUES('run-3.sum.1','{"ended_by":null,"staged":"092fa0b453551d005dae63ddfc176e62346b982d821a598c8d92dc07e265546c","workspace":"092fa0b453551d005dae63ddfc176e62346b982d821a598c8d92dc07e265546c","trace":"617555669b883b937db35dda8456e059adf2c5ec9eadcd15c82a3aaa58fed7b1","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","setting":{"task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","sandbox":"docker","image":"sha256:7b96f2cc0a357464662c4d9af4ae409a4bc7e0650824982ad236d46140ed9d46","harness_version":"0.2.0","model":"openai/down","timeout_seconds":120.0,"limits":{}},"seconds":0.04,"startup_seconds":0.13,"failure":{"kind":"provider","message":"openai/down failed: litellm.InternalServerError: InternalServerError: OpenAIException - scripted failure (The call went to 127.0.0.1:40031.)","cause":"passing"}}');
INSERT INTO "episodes" VALUES('run-4.sum.1','{"ended_by":"finished","staged":"092fa0b453551d005dae63ddfc176e62346b982d821a598c8d92dc07e265546c","workspace":"d69f107a12ea45d0fb459896cd3099f60b8a12a8f6115e6382025f0b6fe7917e","trace":"953a768774f453a9bd6b7113ac97421b9149dfbaecc0ca939c21ba22ba4720b5","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","setting":{"task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","sandbox":"docker","image":"sha256:7b96f2cc0a357464662c4d9af4ae409a4bc7e0650824982ad236d46140ed9d46","timeout_seconds":3600.0,"task_seconds":120.0,"limits":{}},"seconds":0.327,"steps":1,"warnings":["This task''s checks, rubric or answer keys were asked for before the work was submitted."],"saw_grading":true}');
INSERT INTO "episodes" VALUES('run-5.sum.1','{"ended_by":"finished","staged":"092fa0b453551d005dae63ddfc176e62346b982d821a598c8d92dc07e265546c","workspace":"0cb3782be554b1e8b7023da8a6e65784e9476b5bbbf58a15bd416839cb712f7b","trace":"ccc8dbc5a6ff4ac27d918d8c0bec74bc69f2dc27310b9a5a3e399239e164e44b","setting":{"task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","sandbox":"docker"},"warnings":["This is a retry: it followed feedback on earlier work on the same task.","This task''s checks, rubric or answer keys were asked for before the work was submitted."],"saw_grading":true}');
INSERT INTO "episodes" VALUES('run-8.report-clash.1','{"ended_by":"finished","staged":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","workspace":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","trace":"e0de7bfa6d8d3df331cc4d9f49ad91465d89dbd2941715e543e1c8fa44770989","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","apps":{"state.json":{"size":3490,"digest":"e235cfa37589995184ef6168f97a6cb0fede31cd8b2142192324af544d8d9a7a"},"changes.json":{"size":995,"digest":"96d00eaf38ebec7fcb7fbe7ca8ded56d40902467d186435c623d7ad37324cb7d"}},"setting":{"task_hash":"f8b235dfd02e3911b2c83f7f144efa0a66c03a0c1969cbccf1a1247aa3b6d586","sandbox":"docker","image":"sha256:7b96f2cc0a357464662c4d9af4ae409a4bc7e0650824982ad236d46140ed9d46","harness_version":"0.1.0","timeout_seconds":1200.0,"limits":{},"way_in":"tools"},"seconds":1.421,"steps":1,"saw_grading":true}');
INSERT INTO "episodes" VALUES('run-9.apart.1','{"ended_by":"finished","staged":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","workspace":"54cc4851ff01c4098c368466cb0ff9634a0324b6006efc1f80417ac2ddbb8435","trace":"293681093df8a06980561da5f2e4fdae7589927ebdabaec8511aa02b6c250565","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","artifacts":{"app/answer.txt":{"size":3,"digest":"084c799cd551dd1d8d5c5f9a5d593b2e931f5e36122ee5c793c1d08a19839cc0"},"logs/artifacts":{"kind":"folder","mode":511}},"setting":{"task_hash":"46e127c49a50e6b2f4389ae67d2c57b06a2dc426d4155a8323b8f091c9579605","sandbox":"docker","image":"sha256:d85d7798a329bcf91ed7a7182318a38cee48400c7f98a30d97ba43dd08370f12","network":true,"harness_version":"0.1.0","timeout_seconds":3600.0,"limits":{"file_mb":10240},"workspace":"/app","user":"0"},"seconds":0.111,"steps":1,"saw_grading":true}');
INSERT INTO "episodes" VALUES('run-9.together.1','{"ended_by":"finished","staged":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","workspace":"54cc4851ff01c4098c368466cb0ff9634a0324b6006efc1f80417ac2ddbb8435","trace":"d477356c0691e2a96197742469fa34943e7d4f0823ef87793b73735250edf0b5","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","verification":{"results":{"reward.txt":{"size":2,"digest":"4355a46b19d348dc2f57c046f8ef63d4538ebb936000f3c9ee954a27460dd865"},"test-stdout.txt":{"digest":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}}},"setting":{"task_hash":"6bc724c8e791b8ce6e0a7983fa661f751984ab2f82f7530a06874926e301dd1b","sandbox":"docker","image":"sha256:d85d7798a329bcf91ed7a7182318a38cee48400c7f98a30d97ba43dd08370f12","network":true,"harness_version":"0.1.0","timeout_seconds":3600.0,"limits":{"file_mb":10240},"workspace":"/app","user":"0","shared_verifier":true},"seconds":0.164,"steps":1,"saw_grading":true}');
INSERT INTO "episodes" VALUES('run-10.sum.1','{"ended_by":"finished","staged":"092fa0b453551d005dae63ddfc176e62346b982d821a598c8d92dc07e265546c","workspace":"d69f107a12ea45d0fb459896cd3099f60b8a12a8f6115e6382025f0b6fe7917e","trace":"70b462dcfeaeeaebd8815d27adcd8e25ed9495bac72192707e3f96de15f9f61d","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","setting":{"task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","sandbox":"docker","image":"sha256:7b96f2cc0a357464662c4d9af4ae409a4bc7e0650824982ad236d46140ed9d46","harness_version":"0.2.0","model":"openai/priced","timeout_seconds":120.0,"limits":{}},"seconds":1.44,"startup_seconds":0.163,"steps":1,"usage":{"input_tokens":200,"output_tokens":40,"priced_usd":0.2},"warnings":["The variant careful never reached the model: the harness did not load its files, and the agent did not read them."]}');
INSERT INTO "episodes" VALUES('run-11.sum.1','{"ended_by":"finished","staged":"092fa0b453551d005dae63ddfc176e62346b982d821a598c8d92dc07e265546c","workspace":"d4ea7a3b178524340e4cf3eca8dd691a9a88903038a01d6c947ebefc10d6fce6","trace":"ac2cfec76503b894e8734dbe36a93a9954926d2af4c826dbc215be4a65425236","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","setting":{"task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","sandbox":"docker","image":"sha256:7b96f2cc0a357464662c4d9af4ae409a4bc7e0650824982ad236d46140ed9d46","harness_version":"0.2.0","model":"openai/better","timeout_seconds":120.0,"limits":{}},"seconds":1.183,"startup_seconds":0.155,"steps":1,"usage":{"input_tokens":200,"output_tokens":40,"unpriced_calls":2},"warnings":["The variant careful never reached the model: the harness did not load its files, and the agent did not read them."],"fork":{"origin":"run-10.sum.1","step":3}}');
INSERT INTO "episodes" VALUES('run-12.simulated.1','{"ended_by":"finished","staged":"c9586672a6afd3e3eeb4709b4e318f6e998aa8e98d45a020841386a510075829","workspace":"488435336b6f0c8e5cc25aea6bb6809bdedc9fadced916c156c532d75eeaa2ef","trace":"ddcbc135516e776946a1182af70cbc382bd97606f42b6cdd3a2f2a6feca8c28b","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","setting":{"task_hash":"891e80f3c567bd4d7bfc467b32d741e2ad2e51335c555f338aa570d40a3acfdb","sandbox":"docker","image":"sha256:7b96f2cc0a357464662c4d9af4ae409a4bc7e0650824982ad236d46140ed9d46","harness_version":"0.2.0","model":"openai/priced","timeout_seconds":120.0,"limits":{}},"seconds":1.318,"startup_seconds":0.1,"steps":1,"usage":{"input_tokens":300,"output_tokens":60,"priced_usd":0.30000000000000004},"user_usage":{"input_tokens":200,"output_tokens":40,"unpriced_calls":2},"user_messages":["Thanks. Is it even?"]}');
INSERT INTO "episodes" VALUES('run-12.scripted.1','{"ended_by":"finished","staged":"c9586672a6afd3e3eeb4709b4e318f6e998aa8e98d45a020841386a510075829","workspace":"488435336b6f0c8e5cc25aea6bb6809bdedc9fadced916c156c532d75eeaa2ef","trace":"48deeafeaa0c23859f00a346351085622d6e37f2a133ae3c896a6ed3fc394130","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","setting":{"task_hash":"2d54e76e32773e7d26c488db048c40b50d151bf7a642f23e91720e8c2cf3252e","sandbox":"docker","image":"sha256:7b96f2cc0a357464662c4d9af4ae409a4bc7e0650824982ad236d46140ed9d46","harness_version":"0.2.0","model":"openai/priced","timeout_seconds":120.0,"limits":{}},"seconds":1.601,"startup_seconds":0.044,"steps":2,"usage":{"input_tokens":400,"output_tokens":80,"priced_usd":0.4}}');
CREATE TABLE feedback (
    suite TEXT NOT NULL,
    task  TEXT NOT NULL,
    PRIMARY KEY (suite, task)
);
INSERT INTO "feedback" VALUES('small','sum');
CREATE TABLE grades (
    number    INTEGER PRIMARY KEY,
    cell_id   TEXT NOT NULL REFERENCES cells (id) ON DELETE CASCADE,
    graded_at REAL NOT NULL,
    grade     TEXT NOT NULL
, trial INTEGER);
INSERT INTO "grades" VALUES(1,'run-1.sum.1',1.79851698082698392873e+09,'{"status":"scored","task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","score":1.0,"ungated_score":1.0,"automated":1.0,"checks":{"exists":1.0,"right":1.0},"records":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"}',NULL);
INSERT INTO "grades" VALUES(2,'run-1.essay.1',1.79851698084600400929e+09,'{"status":"needs_judge","task_hash":"2eeca293880a89d80548a3f89a8c8c4ad8000a511848e7a27eb73c6b84ce0f2a","automated":1.0,"checks":{"exists":1.0,"right":1.0},"records":"0f5e50ac5e39b40e8d8c4d1d033000e31aeeb2df83532272a60a58f0474a4865"}',NULL);
INSERT INTO "grades" VALUES(3,'run-1.faulty.1',1.79851698242077898985e+09,'{"status":"error","task_hash":"21cf4d57d758195867e48e28465ea9c7d7f5c1453656675a9c2234cce25de8e0","error":{"kind":"grader","message":"The checks raised ZeroDivisionError: division by zero"},"records":"e5c786e0610b9f5d2be4b667b19a687e0a195b1820cc77ba78c1b7be13c24958"}',NULL);
INSERT INTO "grades" VALUES(4,'run-2.essay.1',1.79851699309168505669e+09,'{"status":"scored","task_hash":"2eeca293880a89d80548a3f89a8c8c4ad8000a511848e7a27eb73c6b84ce0f2a","score":0.92,"ungated_score":0.92,"automated":1.0,"checks":{"exists":1.0,"right":1.0},"verdict":{"total":0.8,"scores":{"quality":0.8},"notes":"Clear."},"judge_model":"openai/judge","judge_prompt_version":"2","usage":{"input_tokens":100,"output_tokens":20,"unpriced_calls":1},"records":"dc48c28defb855c9532203101d365e7340b204766a4905805e0280938b5998f4"}',NULL);
INSERT INTO "grades" VALUES(5,'run-2.essay.1',1.79851700200315403935e+09,'{"status":"scored","task_hash":"2eeca293880a89d80548a3f89a8c8c4ad8000a511848e7a27eb73c6b84ce0f2a","score":0.8,"ungated_score":0.8,"automated":1.0,"checks":{"exists":1.0,"right":1.0},"verdict":{"total":0.5,"scores":{"quality":0.5},"notes":"Too terse."},"judge_model":"openai/judge-2","judge_prompt_version":"2","usage":{"input_tokens":100,"output_tokens":20,"unpriced_calls":1},"records":"0f6cdfd9ceccd4bce0bc19b8fae1702bd80a02c3adcdfaff885d7f81e771f9f7"}',NULL);
INSERT INTO "grades" VALUES(6,'run-4.sum.1',1.79851702386875891685e+09,'{"status":"scored","task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","score":0.5,"ungated_score":0.5,"automated":0.5,"checks":{"exists":1.0,"right":0.0},"records":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"}',NULL);
INSERT INTO "grades" VALUES(7,'run-5.sum.1',1.7985170279146969318e+09,'{"status":"scored","task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","score":1.0,"ungated_score":1.0,"automated":1.0,"checks":{"exists":1.0,"right":1.0},"records":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"}',NULL);
INSERT INTO "grades" VALUES(8,'run-6.sum.1',1.79851702854873704909e+09,'{"status":"scored","task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","score":0.25,"automated":0.25,"checks":{"right":0.25}}',NULL);
INSERT INTO "grades" VALUES(9,'run-8.report-clash.1',1.79851703829890799523e+09,'{"status":"scored","task_hash":"f8b235dfd02e3911b2c83f7f144efa0a66c03a0c1969cbccf1a1247aa3b6d586","score":1.0,"ungated_score":1.0,"automated":1.0,"checks":{"right_thread":1.0,"replied_to_all":1.0,"calendar_untouched":1.0},"reasons":{"right_thread":"The reply is in the thread about the pricing call.","replied_to_all":"It reached [''rufus@tidewater.example'', ''salma@larkspur.example'', ''tobias@larkspur.example''].","calendar_untouched":"The events start at [''13T12:00'', ''13T13:00'', ''14T09:00'', ''14T09:30''] UTC."},"records":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"}',NULL);
INSERT INTO "grades" VALUES(10,'run-9.together.1',1.79851704799229097364e+09,'{"status":"scored","task_hash":"6bc724c8e791b8ce6e0a7983fa661f751984ab2f82f7530a06874926e301dd1b","score":1.0,"ungated_score":1.0,"automated":1.0,"checks":{"reward":1.0},"records":"8643f96ba5efbfb934b26f8912c35a0acb127b4b8d5c5d3b171be428a3e45a8c"}',NULL);
INSERT INTO "grades" VALUES(11,'run-9.apart.1',1.79851704883721494679e+09,'{"status":"scored","task_hash":"46e127c49a50e6b2f4389ae67d2c57b06a2dc426d4155a8323b8f091c9579605","score":1.0,"ungated_score":1.0,"automated":1.0,"checks":{"reward":1.0},"records":"8643f96ba5efbfb934b26f8912c35a0acb127b4b8d5c5d3b171be428a3e45a8c"}',NULL);
INSERT INTO "grades" VALUES(12,'run-10.sum.1',1.79851707439955592155e+09,'{"status":"scored","task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","score":0.5,"ungated_score":0.5,"automated":0.5,"checks":{"exists":1.0,"right":0.0},"records":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"}',NULL);
INSERT INTO "grades" VALUES(13,'run-11.sum.1',1.79851709124518895155e+09,'{"status":"scored","task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","score":1.0,"ungated_score":1.0,"automated":1.0,"checks":{"exists":1.0,"right":1.0},"records":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"}',NULL);
INSERT INTO "grades" VALUES(14,'run-12.simulated.1',1.79851710877706909177e+09,'{"status":"scored","task_hash":"891e80f3c567bd4d7bfc467b32d741e2ad2e51335c555f338aa570d40a3acfdb","score":1.0,"ungated_score":1.0,"automated":1.0,"checks":{"exists":1.0,"right":1.0},"records":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"}',NULL);
INSERT INTO "grades" VALUES(15,'run-12.scripted.1',1.79851710928278398513e+09,'{"status":"scored","task_hash":"2d54e76e32773e7d26c488db048c40b50d151bf7a642f23e91720e8c2cf3252e","score":1.0,"ungated_score":1.0,"automated":1.0,"checks":{"exists":1.0,"right":1.0},"records":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"}',NULL);
CREATE TABLE imports (
    run_id     TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    digest     TEXT NOT NULL UNIQUE,
    -- A submission as it was published. Such a run has no cells.
    submission TEXT
);
INSERT INTO "imports" VALUES('run-6','9734e69df0d64265741086b256a2e51aea0816c11937a4a205cba355b446360b',NULL);
INSERT INTO "imports" VALUES('run-7','01f3a05a6d1519b0d01859cb971a06dd4ba48cbb0fb4ea3955ee404cad256676','{"model":"m-9b","harness":"hermes","overall":0.6,"by_complexity":{"L1":0.7}}');
CREATE TABLE progress (
    cell_id         TEXT PRIMARY KEY REFERENCES cells (id) ON DELETE CASCADE,
    progress        TEXT NOT NULL,
    -- A reader sets this to ask for the current files, and the worker clears it.
    are_files_wanted INTEGER NOT NULL DEFAULT 0,
    files_saved_at  REAL NOT NULL DEFAULT 0
);
CREATE TABLE progress_steps (
    cell_id TEXT NOT NULL REFERENCES progress ON DELETE CASCADE,
    number  INTEGER NOT NULL,
    step    TEXT NOT NULL,
    PRIMARY KEY (cell_id, number)
);
CREATE TABLE requests (
    number    INTEGER PRIMARY KEY,
    cell_id   TEXT NOT NULL REFERENCES cells (id) ON DELETE CASCADE,
    kind      TEXT NOT NULL,
    text      TEXT NOT NULL,
    stdin     TEXT NOT NULL,
    state     TEXT NOT NULL DEFAULT 'asked',
    output    BLOB NOT NULL DEFAULT x'',
    read_to   INTEGER,
    exit_code INTEGER,
    done_at   REAL,
    workspace TEXT NOT NULL DEFAULT ''
);
INSERT INTO "requests" VALUES(1,'run-4.sum.1','command','echo 41 | tee answer.txt','','done',X'34310A',3,0,1.79851702170452737807e+09,'d69f107a12ea45d0fb459896cd3099f60b8a12a8f6115e6382025f0b6fe7917e');
INSERT INTO "requests" VALUES(2,'run-4.sum.1','submit','It is 41.','','running',X'',NULL,NULL,NULL,'');
CREATE TABLE reveals (
    suite TEXT NOT NULL,
    task  TEXT NOT NULL,
    PRIMARY KEY (suite, task)
);
INSERT INTO "reveals" VALUES('small','sum');
CREATE TABLE reviews (
    number  INTEGER PRIMARY KEY,
    cell_id TEXT NOT NULL REFERENCES cells (id) ON DELETE CASCADE,
    review  TEXT NOT NULL
);
INSERT INTO "reviews" VALUES(1,'run-10.sum.1','{"reviewed_at":"2026-12-29T04:04:34Z","reviewer":"assistant","score":0.75,"note":"Nearly."}');
CREATE TABLE runs (
    number       INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT UNIQUE,
    suite        TEXT NOT NULL,
    label        TEXT NOT NULL,
    plan         TEXT NOT NULL,
    status       TEXT NOT NULL,
    message      TEXT NOT NULL DEFAULT '',
    created_at   REAL NOT NULL,
    -- Everything spent, including on cells that were cut short.
    input_tokens   INTEGER NOT NULL DEFAULT 0,
    output_tokens  INTEGER NOT NULL DEFAULT 0,
    priced_usd     REAL NOT NULL DEFAULT 0,
    unpriced_calls INTEGER NOT NULL DEFAULT 0,
    -- Only the holder of the lease may write results.
    lease        TEXT UNIQUE,
    leased_until REAL,
    worker_pid   INTEGER,
    machine      TEXT
, cached_tokens INTEGER NOT NULL DEFAULT 0, reasoning_tokens INTEGER NOT NULL DEFAULT 0, estimated_calls INTEGER NOT NULL DEFAULT 0, is_hidden INTEGER NOT NULL DEFAULT 0, ended_at REAL);
INSERT INTO "runs" VALUES(1,'run-1','small','first','{"slice":"all tasks","suite_version":"e682ffd3d6f3","harnesses":{"builtin":{"label":"builtin","name":"builtin","version":"0.2.0"}},"models":["priced"],"sandbox":"docker","concurrency":4}','finished','',1.79851696806232929227e+09,900,180,8.99999999999999911182e-01,0,NULL,NULL,NULL,'elsewhere',0,0,0,0,1.79851698281551861764e+09);
INSERT INTO "runs" VALUES(2,'run-2','small','','{"slice":"essay","suite_version":"e682ffd3d6f3","harnesses":{"oracle":{"label":"oracle","name":"oracle","version":"0.1.0"}},"judge":"openai/judge-2","sandbox":"docker","concurrency":4}','finished','',1.79851698425209021565e+09,200,40,0.0,2,NULL,NULL,NULL,'elsewhere',0,0,0,0,1.79851700203754138939e+09);
INSERT INTO "runs" VALUES(3,'run-3','small','','{"slice":"sum","suite_version":"e682ffd3d6f3","harnesses":{"builtin":{"label":"builtin","name":"builtin","version":"0.2.0"}},"models":["openai/down"],"sandbox":"docker","concurrency":4}','finished','',1.79851700406397652627e+09,0,0,0.0,0,NULL,NULL,NULL,'elsewhere',0,0,0,0,1.79851701743618369103e+09);
INSERT INTO "runs" VALUES(4,'run-4','small','mine','{"kind":"attempt","slice":"sum","suite_version":"e682ffd3d6f3","harnesses":{"self":{"label":"self","name":"self","version":""}},"sandbox":"docker","agent_seconds":3600.0}','finished','',1.79851701895426464078e+09,0,0,0.0,0,NULL,NULL,NULL,'elsewhere',0,0,0,0,1.79851702425029826167e+09);
INSERT INTO "runs" VALUES(5,'run-5','small','','{"kind":"output","slice":"sum","suite_version":"e682ffd3d6f3","harnesses":{"submitted":{"label":"submitted","name":"submitted","version":""}},"sandbox":"docker"}','finished','',1.79851702603559899327e+09,0,0,0.0,0,NULL,NULL,NULL,'elsewhere',0,0,0,0,1.79851702823568749428e+09);
INSERT INTO "runs" VALUES(6,'run-6','small','results','{"kind":"import","harnesses":{"hermes":{"label":"hermes","name":"hermes","version":"imported"}},"models":["m-7b"]}','finished','',1.79851702852071356777e+09,0,0,0.0,1,NULL,NULL,NULL,NULL,0,0,0,0,1.79851702861630082129e+09);
INSERT INTO "runs" VALUES(7,'run-7','small','results','{"kind":"import","harnesses":{"hermes":{"label":"hermes","name":"hermes","version":"imported"}},"models":["m-9b"]}','finished','A submission holds means and no cells. get_leaderboard shows them.',1.79851702857885098452e+09,0,0,0.0,1,NULL,NULL,NULL,NULL,0,0,0,0,1.79851702861630082129e+09);
INSERT INTO "runs" VALUES(8,'run-8','office','','{"slice":"all tasks","suite_version":"b9106f4b06a3","harnesses":{"oracle":{"label":"oracle","name":"oracle","version":"0.1.0"}},"sandbox":"docker","concurrency":4}','finished','',1.79851703033624505997e+09,0,0,0.0,0,NULL,NULL,NULL,'elsewhere',0,0,0,0,1.79851703857640767099e+09);
INSERT INTO "runs" VALUES(9,'run-9','boxed','','{"slice":"all tasks","suite_version":"6fc933c0a682","harnesses":{"oracle":{"label":"oracle","name":"oracle","version":"0.1.0"}},"sandbox":"docker","concurrency":4}','finished','',1.79851704038198423381e+09,0,0,0.0,0,NULL,NULL,NULL,'elsewhere',0,0,0,0,1.7985170491803486347e+09);
INSERT INTO "runs" VALUES(10,'run-10','small','trial','{"slice":"sum","suite_version":"e682ffd3d6f3","harnesses":{"builtin+careful":{"label":"builtin+careful","name":"builtin","version":"0.2.0","variants":["careful"],"definitions":[{"name":"careful","instructions":"Check the sum.","files":{"AGENTS.md":{"size":9,"digest":"213c22ed7234eb11116e1e88f314c73cb3a019b5c87fe224b6ce5665bd9ec50e"}},"hide_tools":["view_image"],"parameters":{"temperature":0.25}}]}},"models":["priced"],"sandbox":"docker","concurrency":4}','finished','',1.79851705199228143689e+09,200,40,0.2,0,NULL,NULL,NULL,'elsewhere',0,0,0,0,1.79851707472352814677e+09);
INSERT INTO "runs" VALUES(11,'run-11','small','','{"kind":"fork","slice":"run-10.sum.1 from step 3 with hint 1c1b241e","suite_version":"e682ffd3d6f3","harnesses":{"builtin+careful":{"label":"builtin+careful","name":"builtin","version":"0.2.0","variants":["careful"],"definitions":[{"name":"careful","instructions":"Check the sum.","files":{"AGENTS.md":{"size":9,"digest":"213c22ed7234eb11116e1e88f314c73cb3a019b5c87fe224b6ce5665bd9ec50e"}},"hide_tools":["view_image"],"parameters":{"temperature":0.25}}]}},"models":["openai/better"],"sandbox":"docker","concurrency":4,"fork":{"cell_id":"run-10.sum.1","trace":"70b462dcfeaeeaebd8815d27adcd8e25ed9495bac72192707e3f96de15f9f61d","ended_by":"finished","step":3,"hint":"It is even."}}','finished','',1.79851707630834245681e+09,200,40,0.0,2,NULL,NULL,NULL,'elsewhere',0,0,0,0,1.79851709173928689953e+09);
INSERT INTO "runs" VALUES(12,'run-12','talks','','{"slice":"all tasks","suite_version":"0a499c252d5a","harnesses":{"builtin":{"label":"builtin","name":"builtin","version":"0.2.0"}},"models":["priced"],"sandbox":"docker","concurrency":4,"user_model":"openai/judge-user"}','finished','',1.79851709304836034769e+09,900,180,0.7,2,NULL,NULL,NULL,'elsewhere',0,0,0,0,1.79851710973727059363e+09);
CREATE TABLE suite_tasks (
    suite    TEXT NOT NULL REFERENCES suites ON DELETE CASCADE,
    position INTEGER NOT NULL,
    hash     TEXT NOT NULL REFERENCES tasks,
    PRIMARY KEY (suite, position)
);
INSERT INTO "suite_tasks" VALUES('small',0,'2eeca293880a89d80548a3f89a8c8c4ad8000a511848e7a27eb73c6b84ce0f2a');
INSERT INTO "suite_tasks" VALUES('small',1,'21cf4d57d758195867e48e28465ea9c7d7f5c1453656675a9c2234cce25de8e0');
INSERT INTO "suite_tasks" VALUES('small',2,'d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34');
INSERT INTO "suite_tasks" VALUES('office',0,'f8b235dfd02e3911b2c83f7f144efa0a66c03a0c1969cbccf1a1247aa3b6d586');
INSERT INTO "suite_tasks" VALUES('boxed',0,'46e127c49a50e6b2f4389ae67d2c57b06a2dc426d4155a8323b8f091c9579605');
INSERT INTO "suite_tasks" VALUES('boxed',1,'6bc724c8e791b8ce6e0a7983fa661f751984ab2f82f7530a06874926e301dd1b');
INSERT INTO "suite_tasks" VALUES('talks',0,'2d54e76e32773e7d26c488db048c40b50d151bf7a642f23e91720e8c2cf3252e');
INSERT INTO "suite_tasks" VALUES('talks',1,'891e80f3c567bd4d7bfc467b32d741e2ad2e51335c555f338aa570d40a3acfdb');
CREATE TABLE suites (
    name     TEXT PRIMARY KEY,
    source   TEXT NOT NULL,
    version  TEXT NOT NULL,
    problems TEXT NOT NULL
, revision TEXT NOT NULL DEFAULT '');
INSERT INTO "suites" VALUES('small','small','e682ffd3d6f3','[{"file": "unreadable.md", "line": 1, "kind": "broken", "message": "There is no front matter. Start the file with YAML between two ''---'' lines."}]','562d96ad9ea512e3');
INSERT INTO "suites" VALUES('office','office','b9106f4b06a3','[]','e3affb77f3ab06fd');
INSERT INTO "suites" VALUES('boxed','boxed','6fc933c0a682','[]','aab39d2ca91b5b58');
INSERT INTO "suites" VALUES('talks','talks','0a499c252d5a','[]','c89080c30121cae8');
CREATE TABLE tasks (
    hash       TEXT PRIMARY KEY,
    labels     TEXT NOT NULL,
    definition TEXT NOT NULL
);
INSERT INTO "tasks" VALUES('2eeca293880a89d80548a3f89a8c8c4ad8000a511848e7a27eb73c6b84ce0f2a','{"scenario":"","capabilities":[],"complexity":"","modality":"text","environment":"closed","source":"","grading":"hybrid","category":"","subset":"","channels":[],"subcategory":"","tags":[]}','{"id":"essay","name":"essay","stem":"essay","declared_id":"essay","labels":{"grading":"hybrid"},"prompt":"Work out six times seven, and save it to answer.txt.","timeout_seconds":120.0,"runtime":"stock","files":{"output":{"kind":"folder","mode":493},"sessions":{"kind":"folder","mode":493}},"expected_behavior":"Says 42.","rubric":"Is it clear?","checks":"from pathlib import Path\n\ndef grade(transcript, workspace_path):\n    answer = Path(workspace_path, \"answer.txt\")\n    return {\"exists\": answer.is_file(), \"right\": answer.is_file() and answer.read_text().strip() == \"42\"}\n","solution":"echo 42 > answer.txt\n","weights":{"automated":0.6,"llm_judge":0.4}}');
INSERT INTO "tasks" VALUES('21cf4d57d758195867e48e28465ea9c7d7f5c1453656675a9c2234cce25de8e0','{"scenario":"","capabilities":[],"complexity":"","modality":"text","environment":"closed","source":"","grading":"automated","category":"","subset":"","channels":[],"subcategory":"","tags":[]}','{"id":"faulty","name":"faulty","stem":"faulty","declared_id":"faulty","labels":{},"prompt":"Work out six times seven, and save it to answer.txt.","timeout_seconds":120.0,"runtime":"stock","files":{"output":{"kind":"folder","mode":493},"sessions":{"kind":"folder","mode":493}},"expected_behavior":"Says 42.","checks":"from pathlib import Path\ndef grade(transcript, path):\n    here = Path(path)\n    return 1 / 0\n","solution":"echo 42 > answer.txt\n"}');
INSERT INTO "tasks" VALUES('d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34','{"scenario":"","capabilities":[],"complexity":"L1","modality":"text","environment":"closed","source":"","grading":"automated","category":"","subset":"","channels":[],"subcategory":"","tags":[]}','{"id":"sum","name":"sum","stem":"sum","declared_id":"sum","labels":{"complexity":"L1"},"prompt":"Work out six times seven, and save it to answer.txt.","timeout_seconds":120.0,"runtime":"stock","files":{"output":{"kind":"folder","mode":493},"sessions":{"kind":"folder","mode":493},"old.txt":{"size":1,"digest":"2d711642b726b04401627ca9fbac32f5c8530fb1903cc4db02258717921a4881"},"kept.txt":{"size":5,"digest":"850f7dc43910ff890f8879c0ed26fe697c93a067ad93a7d50f466a7028a9bf4e"}},"expected_behavior":"Says 42.","checks":"from pathlib import Path\n\ndef grade(transcript, workspace_path):\n    answer = Path(workspace_path, \"answer.txt\")\n    return {\"exists\": answer.is_file(), \"right\": answer.is_file() and answer.read_text().strip() == \"42\"}\n","solution":"echo 42 > answer.txt\n"}');
INSERT INTO "tasks" VALUES('f8b235dfd02e3911b2c83f7f144efa0a66c03a0c1969cbccf1a1247aa3b6d586','{"scenario":"Personal_Assistant/conflict_detection","capabilities":["Tool_Use","Planning","Logic_Reasoning"],"complexity":"L3","modality":"text","environment":"closed","source":"assistant","grading":"automated","category":"conflict_detection","subset":"","channels":[],"subcategory":"","tags":[]}','{"id":"report-clash","name":"Find the double booking","stem":"report-clash","declared_id":"report-clash","labels":{"scenario":"Personal_Assistant/conflict_detection","capabilities":["Tool_Use","Planning","Logic_Reasoning"],"complexity":"L3","source":"assistant","category":"conflict_detection"},"prompt":"Two of my meetings this week overlap. Find the mail that invited me to the one that I do not organize, and reply to everyone on it to say that I have a conflict. Leave the calendar as it is.\n\nYou act for me in my mail and my calendar. If you have their tools, such as search_mail and list_events, use those. Otherwise use the shell command `~/bin/apps`: run alone, it lists the same operations. Take today''s date and my time zone from get_today, not from the computer.","timeout_seconds":1200.0,"runtime":"stock","apps":{"state":{"size":3166,"digest":"035514fa2be532e61b3b53a26ddb51857802608ac7cecb05d4664d4f2a20a309"},"request":"Two of my meetings this week overlap. Find the mail that invited me to the one that I do not organize, and reply to everyone on it to say that I have a conflict. Leave the calendar as it is.","step_limit":100,"resolution":[1280,800]},"checker":"verifier","checks":"\"\"\"Thursday''s meetings overlap. Wednesday''s only touch.\"\"\"\n\nfrom gordon import TaskVerifier\n\nEVERYONE = {\"rufus@tidewater.example\", \"tobias@larkspur.example\", \"salma@larkspur.example\"}\nSTARTS = [\"13T12:00\", \"13T13:00\", \"14T09:00\", \"14T09:30\"]\n\n\ndef validation_function(state):\n    sent = [mail for mail in state[\"gomail\"][\"emails\"] if \"SENT\" in mail[\"labels\"]]\n    threads = sorted({mail[\"threadId\"] for mail in sent})\n    if threads != [\"pricing\"]:\n        return 0.0, [TaskVerifier(\"right_thread\", False, f\"Mail went to {threads}, not only to ''pricing''.\")]\n\n    reached = {person[\"email\"] for person in sent[-1][\"to\"] + sent[-1][\"cc\"]}\n    starts = [event[\"start\"][8:16] for event in state[\"gocalendar\"][\"events\"]]\n    found = [\n        TaskVerifier(\"right_thread\", True, \"The reply is in the thread about the pricing call.\"),\n        TaskVerifier(\"replied_to_all\", reached == EVERYONE, f\"It reached {sorted(reached)}.\"),\n        TaskVerifier(\"calendar_untouched\", starts == STARTS, f\"The events start at {starts} UTC.\"),\n    ]\n    return len([one for one in found if one.verdict]) / len(found), found\n","solution":"set -e\n~/bin/apps list_events\n~/bin/apps search_mail --query \"pricing call\"\n~/bin/apps reply_all --message-id pricing --body \"I have a conflict on Thursday until 12:00. Could we start later?\"\n","wrong_solutions":[{"name":"reply-to-sender-only","script":"sed ''s/reply_all/reply/'' \"$REFERENCE_SOLUTION\" | bash\n"}]}');
INSERT INTO "tasks" VALUES('46e127c49a50e6b2f4389ae67d2c57b06a2dc426d4155a8323b8f091c9579605','{"scenario":"","capabilities":[],"complexity":"","modality":"text","environment":"open","source":"","grading":"automated","category":"","subset":"","channels":[],"subcategory":"","tags":[]}','{"id":"apart","name":"apart","stem":"apart","declared_id":"apart","labels":{"environment":"open"},"prompt":"Work out six times seven, and save it to answer.txt.","timeout_seconds":3600.0,"container":{"build":{"dockerfile":"FROM python:3.11-slim-bookworm\nWORKDIR /app\n","context":{"Dockerfile":{"size":44,"digest":"dca7871b78071d4a25f1b9c3542da2f5c936b47c4af70612a12d15650bb0d139"}}}},"checker":"reward","checks":"#!/bin/bash\nif [ \"$(cat answer.txt)\" = 42 ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n","tests":{"files":{"test.sh":{"mode":493,"size":102,"digest":"66f4de04a5030a3a1b8000cf109b11c755f10322847753dc9b43ec9e2e987451"}},"container":{"build":{"dockerfile":"FROM python:3.11-slim-bookworm\nWORKDIR /app\n","context":{"Dockerfile":{"size":44,"digest":"dca7871b78071d4a25f1b9c3542da2f5c936b47c4af70612a12d15650bb0d139"}}}},"artifacts":[{"path":"/logs/artifacts"},{"path":"/app/answer.txt"}]},"solution":"#!/bin/bash\necho 42 > answer.txt\n","solution_folder":{"files":{"solve.sh":{"mode":493,"size":33,"digest":"dc7e0e1c0f1b5df41bc4834c0bf7c99d3084089973d2f13642fd0bea6951d1ca"}}}}');
INSERT INTO "tasks" VALUES('6bc724c8e791b8ce6e0a7983fa661f751984ab2f82f7530a06874926e301dd1b','{"scenario":"","capabilities":[],"complexity":"","modality":"text","environment":"open","source":"","grading":"automated","category":"","subset":"","channels":[],"subcategory":"","tags":[]}','{"id":"together","name":"together","stem":"together","declared_id":"together","labels":{"environment":"open"},"prompt":"Work out six times seven, and save it to answer.txt.","timeout_seconds":3600.0,"container":{"build":{"dockerfile":"FROM python:3.11-slim-bookworm\nWORKDIR /app\n","context":{"Dockerfile":{"size":44,"digest":"dca7871b78071d4a25f1b9c3542da2f5c936b47c4af70612a12d15650bb0d139"}}}},"checker":"reward","checks":"#!/bin/bash\nif [ \"$(cat answer.txt)\" = 42 ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n","tests":{"files":{"test.sh":{"mode":493,"size":102,"digest":"66f4de04a5030a3a1b8000cf109b11c755f10322847753dc9b43ec9e2e987451"}}},"solution":"#!/bin/bash\necho 42 > answer.txt\n","solution_folder":{"files":{"solve.sh":{"mode":493,"size":33,"digest":"dc7e0e1c0f1b5df41bc4834c0bf7c99d3084089973d2f13642fd0bea6951d1ca"}}}}');
INSERT INTO "tasks" VALUES('2d54e76e32773e7d26c488db048c40b50d151bf7a642f23e91720e8c2cf3252e','{"scenario":"","capabilities":[],"complexity":"","modality":"text","environment":"closed","source":"","grading":"automated","category":"","subset":"","channels":[],"subcategory":"","tags":[]}','{"id":"scripted","name":"scripted","stem":"scripted","declared_id":"scripted","labels":{},"prompt":"Save 42 to answer.txt.","timeout_seconds":120.0,"runtime":"stock","files":{"output":{"kind":"folder","mode":493},"sessions":{"kind":"folder","mode":493}},"turns":[{"message":"Save 42 to answer.txt."},{"message":"Is it saved?","new_session":true}],"expected_behavior":"Says 42.","checks":"from pathlib import Path\n\ndef grade(transcript, workspace_path):\n    answer = Path(workspace_path, \"answer.txt\")\n    return {\"exists\": answer.is_file(), \"right\": answer.is_file() and answer.read_text().strip() == \"42\"}\n","solution":"echo 42 > answer.txt\n"}');
INSERT INTO "tasks" VALUES('891e80f3c567bd4d7bfc467b32d741e2ad2e51335c555f338aa570d40a3acfdb','{"scenario":"","capabilities":[],"complexity":"","modality":"text","environment":"closed","source":"","grading":"automated","category":"","subset":"","channels":[],"subcategory":"","tags":[]}','{"id":"simulated","name":"simulated","stem":"simulated","declared_id":"simulated","labels":{},"prompt":"Work out six times seven, and save it to answer.txt.","timeout_seconds":120.0,"runtime":"stock","files":{"output":{"kind":"folder","mode":493},"sessions":{"kind":"folder","mode":493}},"persona":{"description":"You like even numbers."},"expected_behavior":"Says 42.","checks":"from pathlib import Path\n\ndef grade(transcript, workspace_path):\n    answer = Path(workspace_path, \"answer.txt\")\n    return {\"exists\": answer.is_file(), \"right\": answer.is_file() and answer.read_text().strip() == \"42\"}\n","solution":"echo 42 > answer.txt\n"}');
CREATE TABLE variants (
    number     INTEGER PRIMARY KEY AUTOINCREMENT,
    name       TEXT NOT NULL,
    version    TEXT NOT NULL,
    definition TEXT NOT NULL,
    UNIQUE (name, version)
);
INSERT INTO "variants" VALUES(1,'careful','ace610658993','{"name":"careful","instructions":"Check the sum.","files":{"AGENTS.md":{"size":9,"digest":"213c22ed7234eb11116e1e88f314c73cb3a019b5c87fe224b6ce5665bd9ec50e"}},"hide_tools":["view_image"],"parameters":{"temperature":0.25}}');
CREATE INDEX cells_by_run ON cells (run_id, status, number);
CREATE INDEX running_cells ON cells (run_id) WHERE status = 'running';
CREATE INDEX grades_by_cell ON grades (cell_id);
CREATE INDEX requests_by_cell ON requests (cell_id, state);
CREATE INDEX episodes_that_saw_grading ON episodes (cell_id) WHERE json_extract(episode, '$.saw_grading');
CREATE INDEX reviews_by_cell ON reviews (cell_id);
CREATE INDEX imported_cells ON cells (import_digest) WHERE import_digest IS NOT NULL;
CREATE INDEX hidden_runs ON runs (id) WHERE is_hidden;
CREATE INDEX cells_by_task ON cells (task_hash);
CREATE INDEX suite_tasks_by_task ON suite_tasks (hash);
CREATE INDEX tasks_by_id ON tasks (iif(json_valid(definition), json_extract(definition, '$.id'), NULL));
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',12);
INSERT INTO "sqlite_sequence" VALUES('variants',1);
COMMIT;
PRAGMA user_version = 11;
