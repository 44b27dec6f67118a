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
);
INSERT INTO "cells" VALUES(1,'run-1.essay.1','run-1','essay','2eeca293880a89d80548a3f89a8c8c4ad8000a511848e7a27eb73c6b84ce0f2a','priced','builtin',1,300,'needs_judge','finished','docker',1.551,2,300,60,3.00000000000000044408e-01,0.0,NULL,1.0,NULL,NULL,NULL);
INSERT INTO "cells" VALUES(2,'run-1.faulty.1','run-1','faulty','21cf4d57d758195867e48e28465ea9c7d7f5c1453656675a9c2234cce25de8e0','priced','builtin',1,300,'error','finished','docker',2.12,2,300,60,3.00000000000000044408e-01,0.0,NULL,NULL,NULL,NULL,'{"kind":"grader","message":"The checks raised ZeroDivisionError: division by zero","stops_run":false}');
INSERT INTO "cells" VALUES(3,'run-1.sum.1','run-1','sum','d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34','priced','builtin',1,300,'scored','finished','docker',1.776,2,300,60,3.00000000000000044408e-01,0.0,1.0,1.0,NULL,NULL,NULL);
INSERT INTO "cells" VALUES(4,'run-2.essay.1','run-2','essay','2eeca293880a89d80548a3f89a8c8c4ad8000a511848e7a27eb73c6b84ce0f2a','none','oracle',1,100,'scored','finished','docker',0.025,1,0,0,0.0,NULL,0.8,1.0,0.5,'openai/judge-2',NULL);
INSERT INTO "cells" VALUES(5,'run-3.sum.1','run-3','sum','d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34','openai/down','builtin',1,300,'error',NULL,'docker',0.029,0,0,0,0.0,0.0,NULL,NULL,NULL,NULL,'{"kind":"provider","message":"openai/down failed: litellm.InternalServerError: InternalServerError: OpenAIException - scripted failure","stops_run":false}');
INSERT INTO "cells" VALUES(6,'run-4.sum.1','run-4','sum','d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34','mine','self',1,0,'scored','finished','docker',0.396,1,0,0,0.0,0.0,0.5,0.5,NULL,NULL,NULL);
INSERT INTO "cells" VALUES(7,'run-5.sum.1','run-5','sum','d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34','none','submitted',1,0,'scored','finished','docker',0.0,0,0,0,0.0,0.0,1.0,1.0,NULL,NULL,NULL);
INSERT INTO "cells" VALUES(8,'run-6.sum.1','run-6','sum','d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34','m-7b','hermes',1,0,'scored','finished',NULL,NULL,NULL,0,0,NULL,0.0,0.25,0.25,NULL,NULL,NULL);
INSERT INTO "cells" VALUES(9,'run-8.report-clash.1','run-8','report-clash','f8b235dfd02e3911b2c83f7f144efa0a66c03a0c1969cbccf1a1247aa3b6d586','none','oracle',1,100,'scored','finished','docker',1.353,1,0,0,0.0,0.0,1.0,1.0,NULL,NULL,NULL);
INSERT INTO "cells" VALUES(10,'run-9.apart.1','run-9','apart','46e127c49a50e6b2f4389ae67d2c57b06a2dc426d4155a8323b8f091c9579605','none','oracle',1,100,'scored','finished','docker',0.051,1,0,0,0.0,0.0,1.0,1.0,NULL,NULL,NULL);
INSERT INTO "cells" VALUES(11,'run-9.together.1','run-9','together','6bc724c8e791b8ce6e0a7983fa661f751984ab2f82f7530a06874926e301dd1b','none','oracle',1,100,'scored','finished','docker',0.089,1,0,0,0.0,0.0,1.0,1.0,NULL,NULL,NULL);
CREATE TABLE episodes (
    cell_id TEXT PRIMARY KEY REFERENCES cells (id) ON DELETE CASCADE,
    episode TEXT NOT NULL
);
INSERT INTO "episodes" VALUES('run-1.essay.1','{"ended_by":"finished","staged":"c9586672a6afd3e3eeb4709b4e318f6e998aa8e98d45a020841386a510075829","workspace":"c8547d0593daf555e9af99e4977cad734073be7e2a9130d888210d51f3aa50ea","trace":"d88115b501f3f5d14ba166f4d8b0d8c6e647a73d3fdde65d5d58bea539dc044c","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","setting":{"task_hash":"2eeca293880a89d80548a3f89a8c8c4ad8000a511848e7a27eb73c6b84ce0f2a","sandbox":"docker","image":"sha256:d45da5dc297077d0541e2120b2512ef7f5d26072a4cb47b3b7f30d2729b08695","harness_version":"0.1.0","model":"openai/priced","timeout_seconds":120.0,"limits":{}},"seconds":1.551,"steps":2,"usage":{"input_tokens":300,"output_tokens":60,"priced_usd":0.30000000000000004}}');
INSERT INTO "episodes" VALUES('run-1.sum.1','{"ended_by":"finished","staged":"092fa0b453551d005dae63ddfc176e62346b982d821a598c8d92dc07e265546c","workspace":"d3b3d9678ec187001c222dfab47e32b5d0c761ad324adbc93106011ea6316a46","trace":"f760d585c05c1727c64a53784a7c023526a5af6fd7b54d9fcdee8078f19925ec","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","setting":{"task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","sandbox":"docker","image":"sha256:d45da5dc297077d0541e2120b2512ef7f5d26072a4cb47b3b7f30d2729b08695","harness_version":"0.1.0","model":"openai/priced","timeout_seconds":120.0,"limits":{}},"seconds":1.776,"steps":2,"usage":{"input_tokens":300,"output_tokens":60,"priced_usd":0.30000000000000004}}');
INSERT INTO "episodes" VALUES('run-1.faulty.1','{"ended_by":"finished","staged":"c9586672a6afd3e3eeb4709b4e318f6e998aa8e98d45a020841386a510075829","workspace":"c8547d0593daf555e9af99e4977cad734073be7e2a9130d888210d51f3aa50ea","trace":"7956f9f988d46d70e9bd2400e273c1892bc1afa3d62bf3c5e21cebdab95a98e5","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","setting":{"task_hash":"21cf4d57d758195867e48e28465ea9c7d7f5c1453656675a9c2234cce25de8e0","sandbox":"docker","image":"sha256:d45da5dc297077d0541e2120b2512ef7f5d26072a4cb47b3b7f30d2729b08695","harness_version":"0.1.0","model":"openai/priced","timeout_seconds":120.0,"limits":{}},"seconds":2.12,"steps":2,"usage":{"input_tokens":300,"output_tokens":60,"priced_usd":0.30000000000000004}}');
INSERT INTO "episodes" VALUES('run-2.essay.1','{"ended_by":"finished","staged":"c9586672a6afd3e3eeb4709b4e318f6e998aa8e98d45a020841386a510075829","workspace":"488435336b6f0c8e5cc25aea6bb6809bdedc9fadced916c156c532d75eeaa2ef","trace":"b85adf62a12dc83ef7f0ee830c0974622984a9a19b12fc91b1c369102f0cba15","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","setting":{"task_hash":"2eeca293880a89d80548a3f89a8c8c4ad8000a511848e7a27eb73c6b84ce0f2a","sandbox":"docker","image":"sha256:d45da5dc297077d0541e2120b2512ef7f5d26072a4cb47b3b7f30d2729b08695","harness_version":"0.1.0","timeout_seconds":120.0,"limits":{}},"seconds":0.025,"steps":1,"saw_grading":true}');
INSERT INTO "episodes" VALUES('run-3.sum.1','{"ended_by":null,"staged":"092fa0b453551d005dae63ddfc176e62346b982d821a598c8d92dc07e265546c","workspace":"092fa0b453551d005dae63ddfc176e62346b982d821a598c8d92dc07e265546c","trace":"340d67a6cfa1acaf01f5b4acb7cbd15ec2d0d8e048442d00c55ee13bac8d6f79","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","setting":{"task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","sandbox":"docker","image":"sha256:d45da5dc297077d0541e2120b2512ef7f5d26072a4cb47b3b7f30d2729b08695","harness_version":"0.1.0","model":"openai/down","timeout_seconds":120.0,"limits":{}},"seconds":0.029,"failure":{"kind":"provider","message":"openai/down failed: litellm.InternalServerError: InternalServerError: OpenAIException - scripted failure"}}');
INSERT INTO "episodes" VALUES('run-4.sum.1','{"ended_by":"finished","staged":"092fa0b453551d005dae63ddfc176e62346b982d821a598c8d92dc07e265546c","workspace":"d69f107a12ea45d0fb459896cd3099f60b8a12a8f6115e6382025f0b6fe7917e","trace":"e76d7c31427075a0369997d554b6c7ad8d55ea9060836f67840b27303aefb0b7","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","setting":{"task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","sandbox":"docker","image":"sha256:d45da5dc297077d0541e2120b2512ef7f5d26072a4cb47b3b7f30d2729b08695","timeout_seconds":3660.0,"limits":{}},"seconds":0.396,"steps":1,"warnings":["This task''s checks, rubric or answer keys were asked for before the work was submitted."],"saw_grading":true}');
INSERT INTO "episodes" VALUES('run-5.sum.1','{"ended_by":"finished","staged":"092fa0b453551d005dae63ddfc176e62346b982d821a598c8d92dc07e265546c","workspace":"0cb3782be554b1e8b7023da8a6e65784e9476b5bbbf58a15bd416839cb712f7b","trace":"1035849810aca44e5dfc629bf0390fd56808c763c13d64ca2eadab24d900e0be","setting":{"task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","sandbox":"docker"},"warnings":["This task''s checks, rubric or answer keys were asked for before the work was submitted."],"saw_grading":true}');
INSERT INTO "episodes" VALUES('run-8.report-clash.1','{"ended_by":"finished","staged":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","workspace":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","trace":"8508ef08b032bfa9056740ed539660f618f65152991d96c0c3a35b3b08fdc883","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","apps":{"state.json":{"size":3490,"digest":"e235cfa37589995184ef6168f97a6cb0fede31cd8b2142192324af544d8d9a7a"},"changes.json":{"size":995,"digest":"96d00eaf38ebec7fcb7fbe7ca8ded56d40902467d186435c623d7ad37324cb7d"}},"setting":{"task_hash":"f8b235dfd02e3911b2c83f7f144efa0a66c03a0c1969cbccf1a1247aa3b6d586","sandbox":"docker","image":"sha256:d45da5dc297077d0541e2120b2512ef7f5d26072a4cb47b3b7f30d2729b08695","harness_version":"0.1.0","timeout_seconds":1200.0,"limits":{},"way_in":"tools"},"seconds":1.353,"steps":1,"saw_grading":true}');
INSERT INTO "episodes" VALUES('run-9.apart.1','{"ended_by":"finished","staged":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","workspace":"54cc4851ff01c4098c368466cb0ff9634a0324b6006efc1f80417ac2ddbb8435","trace":"f6b72918151e3e3fca68bf941044466524a0735f401ed0d190db91f933af587f","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","artifacts":{"app/answer.txt":{"size":3,"digest":"084c799cd551dd1d8d5c5f9a5d593b2e931f5e36122ee5c793c1d08a19839cc0"},"logs/artifacts":{"kind":"folder","mode":511}},"setting":{"task_hash":"46e127c49a50e6b2f4389ae67d2c57b06a2dc426d4155a8323b8f091c9579605","sandbox":"docker","image":"sha256:8926348e36cf80befd7efff3aca71345fd13cf81b1f8641bf4f1901b75877d37","network":true,"harness_version":"0.1.0","timeout_seconds":3600.0,"limits":{},"workspace":"/app","user":"0"},"seconds":0.051,"steps":1,"saw_grading":true}');
INSERT INTO "episodes" VALUES('run-9.together.1','{"ended_by":"finished","staged":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","workspace":"54cc4851ff01c4098c368466cb0ff9634a0324b6006efc1f80417ac2ddbb8435","trace":"ea5a7ef49624a35bfa3912e532b7ab47e0af6af5f5bbf9498a5be21529318108","logs":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","verification":{"results":{"reward.txt":{"size":2,"digest":"4355a46b19d348dc2f57c046f8ef63d4538ebb936000f3c9ee954a27460dd865"},"test-stdout.txt":{"digest":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}}},"setting":{"task_hash":"6bc724c8e791b8ce6e0a7983fa661f751984ab2f82f7530a06874926e301dd1b","sandbox":"docker","image":"sha256:8926348e36cf80befd7efff3aca71345fd13cf81b1f8641bf4f1901b75877d37","network":true,"harness_version":"0.1.0","timeout_seconds":3600.0,"limits":{},"workspace":"/app","user":"0","shared_verifier":true},"seconds":0.089,"steps":1,"saw_grading":true}');
CREATE TABLE grades (
    number    INTEGER PRIMARY KEY,
    cell_id   TEXT NOT NULL REFERENCES cells (id) ON DELETE CASCADE,
    graded_at REAL NOT NULL,
    grade     TEXT NOT NULL
);
INSERT INTO "grades" VALUES(1,'run-1.faulty.1',1.79821770229224300388e+09,'{"status":"error","task_hash":"21cf4d57d758195867e48e28465ea9c7d7f5c1453656675a9c2234cce25de8e0","error":{"kind":"grader","message":"The checks raised ZeroDivisionError: division by zero"},"records":"e8c10f4c31076605892adf794d3f89736ed3c129534d51c7076261db6099ad50"}');
INSERT INTO "grades" VALUES(2,'run-1.sum.1',1.79821770238409972195e+09,'{"status":"scored","task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","score":1.0,"ungated_score":1.0,"automated":1.0,"checks":{"exists":1.0,"right":1.0},"records":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"}');
INSERT INTO "grades" VALUES(3,'run-1.essay.1',1.79821770260113620761e+09,'{"status":"needs_judge","task_hash":"2eeca293880a89d80548a3f89a8c8c4ad8000a511848e7a27eb73c6b84ce0f2a","automated":1.0,"checks":{"exists":1.0,"right":1.0},"records":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"}');
INSERT INTO "grades" VALUES(4,'run-2.essay.1',1.79821772201613211631e+09,'{"status":"scored","task_hash":"2eeca293880a89d80548a3f89a8c8c4ad8000a511848e7a27eb73c6b84ce0f2a","score":0.92,"ungated_score":0.92,"automated":1.0,"checks":{"exists":1.0,"right":1.0},"verdict":{"total":0.8,"scores":{"quality":0.8},"notes":"Clear."},"judge_model":"openai/judge","judge_prompt_version":"1","usage":{"input_tokens":100,"output_tokens":20,"unpriced_calls":1},"records":"7f5237f736997cc185f83a345ff50e899a897af390299755f2ec2dfb34d30a7b"}');
INSERT INTO "grades" VALUES(5,'run-2.essay.1',1.79821774083446288107e+09,'{"status":"scored","task_hash":"2eeca293880a89d80548a3f89a8c8c4ad8000a511848e7a27eb73c6b84ce0f2a","score":0.8,"ungated_score":0.8,"automated":1.0,"checks":{"exists":1.0,"right":1.0},"verdict":{"total":0.5,"scores":{"quality":0.5},"notes":"Too terse."},"judge_model":"openai/judge-2","judge_prompt_version":"1","usage":{"input_tokens":100,"output_tokens":20,"unpriced_calls":1},"records":"4dd1250ca98bf3068ab20414f73fd37b6b41667fa4587b3249ef8513f4d1500e"}');
INSERT INTO "grades" VALUES(6,'run-4.sum.1',1.7982177664366650582e+09,'{"status":"scored","task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","score":0.5,"ungated_score":0.5,"automated":0.5,"checks":{"exists":1.0,"right":0.0},"records":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"}');
INSERT INTO "grades" VALUES(7,'run-5.sum.1',1.79821777309643912319e+09,'{"status":"scored","task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","score":1.0,"ungated_score":1.0,"automated":1.0,"checks":{"exists":1.0,"right":1.0},"records":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"}');
INSERT INTO "grades" VALUES(8,'run-6.sum.1',1.79821777396949839594e+09,'{"status":"scored","task_hash":"d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34","score":0.25,"automated":0.25,"checks":{"right":0.25}}');
INSERT INTO "grades" VALUES(9,'run-8.report-clash.1',1.79821778334579777721e+09,'{"status":"scored","task_hash":"f8b235dfd02e3911b2c83f7f144efa0a66c03a0c1969cbccf1a1247aa3b6d586","score":1.0,"ungated_score":1.0,"automated":1.0,"checks":{"right_thread":1.0,"replied_to_all":1.0,"calendar_untouched":1.0},"reasons":{"right_thread":"The reply is in the thread about the pricing call.","replied_to_all":"It reached [''rufus@tidewater.example'', ''salma@larkspur.example'', ''tobias@larkspur.example''].","calendar_untouched":"The events start at [''13T12:00'', ''13T13:00'', ''14T09:00'', ''14T09:30''] UTC."},"records":"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"}');
INSERT INTO "grades" VALUES(10,'run-9.together.1',1.79821779002201390272e+09,'{"status":"scored","task_hash":"6bc724c8e791b8ce6e0a7983fa661f751984ab2f82f7530a06874926e301dd1b","score":1.0,"ungated_score":1.0,"automated":1.0,"checks":{"reward":1.0},"records":"8643f96ba5efbfb934b26f8912c35a0acb127b4b8d5c5d3b171be428a3e45a8c"}');
INSERT INTO "grades" VALUES(11,'run-9.apart.1',1.79821779081028056144e+09,'{"status":"scored","task_hash":"46e127c49a50e6b2f4389ae67d2c57b06a2dc426d4155a8323b8f091c9579605","score":1.0,"ungated_score":1.0,"automated":1.0,"checks":{"reward":1.0},"records":"8643f96ba5efbfb934b26f8912c35a0acb127b4b8d5c5d3b171be428a3e45a8c"}');
CREATE TABLE imports (
    run_id     TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    digest     TEXT NOT NULL UNIQUE,
    -- A submission as it was published. Such a run has no cells.
    submission TEXT
);
INSERT INTO "imports" VALUES('run-6','9734e69df0d64265741086b256a2e51aea0816c11937a4a205cba355b446360b',NULL);
INSERT INTO "imports" VALUES('run-7','01f3a05a6d1519b0d01859cb971a06dd4ba48cbb0fb4ea3955ee404cad256676','{"model":"m-9b","harness":"hermes","overall":0.6,"by_complexity":{"L1":0.7}}');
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
INSERT INTO "requests" VALUES(1,'run-4.sum.1','command','echo 41 | tee answer.txt','','done',X'34310A',3,0,1.79821776448049759859e+09,'d69f107a12ea45d0fb459896cd3099f60b8a12a8f6115e6382025f0b6fe7917e');
INSERT INTO "requests" VALUES(2,'run-4.sum.1','submit','It is 41.','','asked',X'',NULL,NULL,NULL,'');
CREATE TABLE reveals (
    suite TEXT NOT NULL,
    task  TEXT NOT NULL,
    PRIMARY KEY (suite, task)
);
INSERT INTO "reveals" VALUES('small','sum');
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
);
INSERT INTO "runs" VALUES(1,'run-1','small','first','{"slice":"all tasks","suite_version":"e682ffd3d6f3","harnesses":{"builtin":{"label":"builtin","name":"builtin","version":"0.1.0"}},"models":["priced"],"sandbox":"docker","concurrency":4}','finished','',1.79821767845938014981e+09,900,180,8.99999999999999911182e-01,0,NULL,NULL,NULL,'elsewhere');
INSERT INTO "runs" VALUES(2,'run-2','small','','{"slice":"all tasks","suite_version":"e682ffd3d6f3","harnesses":{"oracle":{"label":"oracle","name":"oracle","version":"0.1.0"}},"judge":"openai/judge-2","sandbox":"docker","concurrency":4}','finished','',1.79821770481046605107e+09,200,40,0.0,2,NULL,NULL,NULL,'elsewhere');
INSERT INTO "runs" VALUES(3,'run-3','small','','{"slice":"all tasks","suite_version":"e682ffd3d6f3","harnesses":{"builtin":{"label":"builtin","name":"builtin","version":"0.1.0"}},"models":["openai/down"],"sandbox":"docker","concurrency":4}','finished','',1.79821774270441579824e+09,0,0,0.0,0,NULL,NULL,NULL,'elsewhere');
INSERT INTO "runs" VALUES(4,'run-4','small','mine','{"kind":"attempt","slice":"sum","suite_version":"e682ffd3d6f3","harnesses":{"self":{"label":"self","name":"self","version":""}},"sandbox":"docker","timeout_multiplier":30.0}','finished','',1.79821776124481487275e+09,0,0,0.0,0,NULL,NULL,NULL,'elsewhere');
INSERT INTO "runs" VALUES(5,'run-5','small','','{"kind":"output","slice":"sum","suite_version":"e682ffd3d6f3","harnesses":{"submitted":{"label":"submitted","name":"submitted","version":""}},"sandbox":"docker"}','finished','',1.79821776929791545861e+09,0,0,0.0,0,NULL,NULL,NULL,'elsewhere');
INSERT INTO "runs" VALUES(6,'run-6','small','results','{"kind":"import","harnesses":{"hermes":{"label":"hermes","name":"hermes","version":"imported"}},"models":["m-7b"]}','finished','',1.79821777395970892909e+09,0,0,0.0,1,NULL,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(7,'run-7','small','results','{"kind":"import","harnesses":{"hermes":{"label":"hermes","name":"hermes","version":"imported"}},"models":["m-9b"]}','finished','A submission holds means and no cells. get_leaderboard shows them.',1.79821777397114706035e+09,0,0,0.0,1,NULL,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(8,'run-8','office','','{"slice":"all tasks","suite_version":"b9106f4b06a3","harnesses":{"oracle":{"label":"oracle","name":"oracle","version":"0.1.0"}},"sandbox":"docker","concurrency":4}','finished','',1.79821777581021547322e+09,0,0,0.0,0,NULL,NULL,NULL,'elsewhere');
INSERT INTO "runs" VALUES(9,'run-9','boxed','','{"slice":"all tasks","suite_version":"6fc933c0a682","harnesses":{"oracle":{"label":"oracle","name":"oracle","version":"0.1.0"}},"sandbox":"docker","concurrency":4}','finished','',1.79821778572185707097e+09,0,0,0.0,0,NULL,NULL,NULL,'elsewhere');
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
CREATE TABLE suites (
    name     TEXT PRIMARY KEY,
    source   TEXT NOT NULL,
    version  TEXT NOT NULL,
    problems TEXT NOT NULL
);
INSERT INTO "suites" VALUES('small','small','e682ffd3d6f3','[{"file": "unreadable.md", "line": 1, "kind": "broken", "message": "There is no front matter. Start the file with YAML between two ''---'' lines."}]');
INSERT INTO "suites" VALUES('office','office','b9106f4b06a3','[]');
INSERT INTO "suites" VALUES('boxed','boxed','6fc933c0a682','[]');
CREATE TABLE tasks (
    hash       TEXT PRIMARY KEY,
    labels     TEXT NOT NULL,
    definition TEXT NOT NULL
);
INSERT INTO "tasks" VALUES('2eeca293880a89d80548a3f89a8c8c4ad8000a511848e7a27eb73c6b84ce0f2a','{"scenario":"","capabilities":[],"complexity":"","modality":"text","environment":"closed","source":"","grading":"hybrid","category":"","subset":"","channels":[],"subcategory":"","tags":[]}','{"id":"essay","name":"essay","stem":"essay","declared_id":"essay","labels":{"grading":"hybrid"},"prompt":"Work out six times seven, and save it to answer.txt.","timeout_seconds":120.0,"runtime":"stock","files":{"output":{"kind":"folder","mode":493},"sessions":{"kind":"folder","mode":493}},"expected_behavior":"Says 42.","rubric":"Is it clear?","checks":"from pathlib import Path\n\ndef grade(transcript, workspace_path):\n    answer = Path(workspace_path, \"answer.txt\")\n    return {\"exists\": answer.is_file(), \"right\": answer.is_file() and answer.read_text().strip() == \"42\"}\n","solution":"echo 42 > answer.txt\n","weights":{"automated":0.6,"llm_judge":0.4}}');
INSERT INTO "tasks" VALUES('21cf4d57d758195867e48e28465ea9c7d7f5c1453656675a9c2234cce25de8e0','{"scenario":"","capabilities":[],"complexity":"","modality":"text","environment":"closed","source":"","grading":"automated","category":"","subset":"","channels":[],"subcategory":"","tags":[]}','{"id":"faulty","name":"faulty","stem":"faulty","declared_id":"faulty","labels":{},"prompt":"Work out six times seven, and save it to answer.txt.","timeout_seconds":120.0,"runtime":"stock","files":{"output":{"kind":"folder","mode":493},"sessions":{"kind":"folder","mode":493}},"expected_behavior":"Says 42.","checks":"from pathlib import Path\ndef grade(transcript, path):\n    here = Path(path)\n    return 1 / 0\n","solution":"echo 42 > answer.txt\n"}');
INSERT INTO "tasks" VALUES('d1a3335fd483c39393b1edfb7cbae4d5f82e76c6289adebc098e5ec4ae384a34','{"scenario":"","capabilities":[],"complexity":"L1","modality":"text","environment":"closed","source":"","grading":"automated","category":"","subset":"","channels":[],"subcategory":"","tags":[]}','{"id":"sum","name":"sum","stem":"sum","declared_id":"sum","labels":{"complexity":"L1"},"prompt":"Work out six times seven, and save it to answer.txt.","timeout_seconds":120.0,"runtime":"stock","files":{"output":{"kind":"folder","mode":493},"sessions":{"kind":"folder","mode":493},"old.txt":{"size":1,"digest":"2d711642b726b04401627ca9fbac32f5c8530fb1903cc4db02258717921a4881"},"kept.txt":{"size":5,"digest":"850f7dc43910ff890f8879c0ed26fe697c93a067ad93a7d50f466a7028a9bf4e"}},"expected_behavior":"Says 42.","checks":"from pathlib import Path\n\ndef grade(transcript, workspace_path):\n    answer = Path(workspace_path, \"answer.txt\")\n    return {\"exists\": answer.is_file(), \"right\": answer.is_file() and answer.read_text().strip() == \"42\"}\n","solution":"echo 42 > answer.txt\n"}');
INSERT INTO "tasks" VALUES('f8b235dfd02e3911b2c83f7f144efa0a66c03a0c1969cbccf1a1247aa3b6d586','{"scenario":"Personal_Assistant/conflict_detection","capabilities":["Tool_Use","Planning","Logic_Reasoning"],"complexity":"L3","modality":"text","environment":"closed","source":"assistant","grading":"automated","category":"conflict_detection","subset":"","channels":[],"subcategory":"","tags":[]}','{"id":"report-clash","name":"Find the double booking","stem":"report-clash","declared_id":"report-clash","labels":{"scenario":"Personal_Assistant/conflict_detection","capabilities":["Tool_Use","Planning","Logic_Reasoning"],"complexity":"L3","source":"assistant","category":"conflict_detection"},"prompt":"Two of my meetings this week overlap. Find the mail that invited me to the one that I do not organize, and reply to everyone on it to say that I have a conflict. Leave the calendar as it is.\n\nYou act for me in my mail and my calendar. If you have their tools, such as search_mail and list_events, use those. Otherwise use the shell command `~/bin/apps`: run alone, it lists the same operations. Take today''s date and my time zone from get_today, not from the computer.","timeout_seconds":1200.0,"runtime":"stock","apps":{"state":{"size":3166,"digest":"035514fa2be532e61b3b53a26ddb51857802608ac7cecb05d4664d4f2a20a309"},"request":"Two of my meetings this week overlap. Find the mail that invited me to the one that I do not organize, and reply to everyone on it to say that I have a conflict. Leave the calendar as it is.","step_limit":100,"resolution":[1280,800]},"checker":"verifier","checks":"\"\"\"Thursday''s meetings overlap. Wednesday''s only touch.\"\"\"\n\nfrom gordon import TaskVerifier\n\nEVERYONE = {\"rufus@tidewater.example\", \"tobias@larkspur.example\", \"salma@larkspur.example\"}\nSTARTS = [\"13T12:00\", \"13T13:00\", \"14T09:00\", \"14T09:30\"]\n\n\ndef validation_function(state):\n    sent = [mail for mail in state[\"gomail\"][\"emails\"] if \"SENT\" in mail[\"labels\"]]\n    threads = sorted({mail[\"threadId\"] for mail in sent})\n    if threads != [\"pricing\"]:\n        return 0.0, [TaskVerifier(\"right_thread\", False, f\"Mail went to {threads}, not only to ''pricing''.\")]\n\n    reached = {person[\"email\"] for person in sent[-1][\"to\"] + sent[-1][\"cc\"]}\n    starts = [event[\"start\"][8:16] for event in state[\"gocalendar\"][\"events\"]]\n    found = [\n        TaskVerifier(\"right_thread\", True, \"The reply is in the thread about the pricing call.\"),\n        TaskVerifier(\"replied_to_all\", reached == EVERYONE, f\"It reached {sorted(reached)}.\"),\n        TaskVerifier(\"calendar_untouched\", starts == STARTS, f\"The events start at {starts} UTC.\"),\n    ]\n    return len([one for one in found if one.verdict]) / len(found), found\n","solution":"set -e\n~/bin/apps list_events\n~/bin/apps search_mail --query \"pricing call\"\n~/bin/apps reply_all --message-id pricing --body \"I have a conflict on Thursday until 12:00. Could we start later?\"\n"}');
INSERT INTO "tasks" VALUES('46e127c49a50e6b2f4389ae67d2c57b06a2dc426d4155a8323b8f091c9579605','{"scenario":"","capabilities":[],"complexity":"","modality":"text","environment":"open","source":"","grading":"automated","category":"","subset":"","channels":[],"subcategory":"","tags":[]}','{"id":"apart","name":"apart","stem":"apart","declared_id":"apart","labels":{"environment":"open"},"prompt":"Work out six times seven, and save it to answer.txt.","timeout_seconds":3600.0,"container":{"build":{"dockerfile":"FROM python:3.11-slim-bookworm\nWORKDIR /app\n","context":{"Dockerfile":{"size":44,"digest":"dca7871b78071d4a25f1b9c3542da2f5c936b47c4af70612a12d15650bb0d139"}}}},"checker":"reward","checks":"#!/bin/bash\nif [ \"$(cat answer.txt)\" = 42 ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n","tests":{"files":{"test.sh":{"mode":493,"size":102,"digest":"66f4de04a5030a3a1b8000cf109b11c755f10322847753dc9b43ec9e2e987451"}},"container":{"build":{"dockerfile":"FROM python:3.11-slim-bookworm\nWORKDIR /app\n","context":{"Dockerfile":{"size":44,"digest":"dca7871b78071d4a25f1b9c3542da2f5c936b47c4af70612a12d15650bb0d139"}}}},"artifacts":[{"path":"/logs/artifacts"},{"path":"/app/answer.txt"}]},"solution":"#!/bin/bash\necho 42 > answer.txt\n","solution_folder":{"files":{"solve.sh":{"mode":493,"size":33,"digest":"dc7e0e1c0f1b5df41bc4834c0bf7c99d3084089973d2f13642fd0bea6951d1ca"}}}}');
INSERT INTO "tasks" VALUES('6bc724c8e791b8ce6e0a7983fa661f751984ab2f82f7530a06874926e301dd1b','{"scenario":"","capabilities":[],"complexity":"","modality":"text","environment":"open","source":"","grading":"automated","category":"","subset":"","channels":[],"subcategory":"","tags":[]}','{"id":"together","name":"together","stem":"together","declared_id":"together","labels":{"environment":"open"},"prompt":"Work out six times seven, and save it to answer.txt.","timeout_seconds":3600.0,"container":{"build":{"dockerfile":"FROM python:3.11-slim-bookworm\nWORKDIR /app\n","context":{"Dockerfile":{"size":44,"digest":"dca7871b78071d4a25f1b9c3542da2f5c936b47c4af70612a12d15650bb0d139"}}}},"checker":"reward","checks":"#!/bin/bash\nif [ \"$(cat answer.txt)\" = 42 ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n","tests":{"files":{"test.sh":{"mode":493,"size":102,"digest":"66f4de04a5030a3a1b8000cf109b11c755f10322847753dc9b43ec9e2e987451"}}},"solution":"#!/bin/bash\necho 42 > answer.txt\n","solution_folder":{"files":{"solve.sh":{"mode":493,"size":33,"digest":"dc7e0e1c0f1b5df41bc4834c0bf7c99d3084089973d2f13642fd0bea6951d1ca"}}}}');
CREATE INDEX cells_by_run ON cells (run_id, status, number);
CREATE INDEX running_cells ON cells (run_id) WHERE status = 'running';
CREATE INDEX grades_by_cell ON grades (cell_id);
CREATE INDEX requests_by_cell ON requests (cell_id, state);
CREATE INDEX episodes_that_saw_grading ON episodes (cell_id) WHERE json_extract(episode, '$.saw_grading');
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',9);
COMMIT;
PRAGMA user_version = 3;
