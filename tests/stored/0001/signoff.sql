BEGIN TRANSACTION;
CREATE TABLE sample_cities (
	name TEXT NOT NULL, 
	local_name TEXT NOT NULL, 
	country TEXT NOT NULL, 
	known_for TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "sample_cities" VALUES('Hangzhou','杭州','China','West Lake (西湖) and Longjing tea');
INSERT INTO "sample_cities" VALUES('Beijing','北京','China','the Forbidden City');
INSERT INTO "sample_cities" VALUES('Shanghai','上海','China','the Bund');
INSERT INTO "sample_cities" VALUES('Munich','München','Germany','Oktoberfest');
CREATE TABLE sample_effects (
	"key" TEXT NOT NULL, 
	result TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
CREATE TABLE sample_orders (
	id TEXT NOT NULL, 
	user_id TEXT NOT NULL, 
	item TEXT NOT NULL, 
	status TEXT NOT NULL, 
	total_cents BIGINT NOT NULL, 
	refunded_cents BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id), 
	CHECK (refunded_cents BETWEEN 0 AND total_cents)
);
INSERT INTO "sample_orders" VALUES('o-1','u-1','Headphones','paid',29900,0);
INSERT INTO "sample_orders" VALUES('o-2','u-1','Laptop','paid',500000,0);
INSERT INTO "sample_orders" VALUES('o-3','u-2','龙井茶','paid',8850,0);
INSERT INTO "sample_orders" VALUES('o-4','u-3','Standing desk','paid',124000,0);
CREATE TABLE sample_posts (
	id TEXT NOT NULL, 
	title TEXT NOT NULL, 
	content TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE sample_refunds (
	id TEXT NOT NULL, 
	order_id TEXT NOT NULL, 
	cents BIGINT NOT NULL, 
	reason TEXT NOT NULL, 
	approvers JSON NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE sample_users (
	id TEXT NOT NULL, 
	nickname TEXT NOT NULL, 
	email TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "sample_users" VALUES('u-1','Alice','alice@example.com');
INSERT INTO "sample_users" VALUES('u-2','小明','xiaoming@example.com');
INSERT INTO "sample_users" VALUES('u-3','Chloé','chloe@example.com');
CREATE TABLE signoff_accounts (
	name TEXT NOT NULL, 
	roles JSON NOT NULL, 
	token_hash TEXT NOT NULL, 
	PRIMARY KEY (name), 
	UNIQUE (token_hash)
);
CREATE TABLE signoff_audit (
	seq INTEGER NOT NULL, 
	at TEXT NOT NULL, 
	request_id TEXT, 
	event TEXT NOT NULL, 
	actor TEXT NOT NULL, 
	data TEXT NOT NULL, 
	hash TEXT NOT NULL, 
	PRIMARY KEY (seq)
);
INSERT INTO "signoff_audit" VALUES(1,'2026-12-25T21:35:07.064304Z','1ca485bc1431d088dacbd8068ae3b465','opened','local','{"args": {"order_id": "o-1", "amount": "20.00", "reason": "\u8fdf\u5230"}, "policy_args": {"order_id": "o-1", "amount": 20.0, "reason": "\u8fdf\u5230"}, "description": "Refund 20.00 of order o-1", "facts": {"risk_score": 3, "suggestion": "Looks routine", "item": "Headphones", "total": "299.00", "already_refunded": "0.00"}, "name": "refund_order", "hints": {}, "thread_id": "stored", "tool_call_id": "call_43f48c5ef7a942eaa1d616a5", "rule": "the default", "verdict": {"rule": "the default", "effect": "ask", "risk": "medium", "irreversible": false, "decisions": ["approve", "edit", "reject", "respond"], "confirm": false, "approvals": 1, "roles": ["reviewer"], "self_approval": true, "expires_after": 315360000.0, "escalate_after": null, "escalate_to": []}}','5a327350fab71ff9a84d96910bc45e89547406e10d516ca5f4cafdeaa53a855a');
CREATE TABLE signoff_deletions (
	thread_id TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	at DOUBLE NOT NULL
);
CREATE TABLE signoff_lanes (
	lane TEXT NOT NULL, 
	PRIMARY KEY (lane)
);
INSERT INTO "signoff_lanes" VALUES('["refund_order", "medium", ["reviewer"]]');
CREATE TABLE signoff_notices (
	seq INTEGER NOT NULL, 
	target TEXT NOT NULL, 
	title TEXT NOT NULL, 
	body TEXT NOT NULL, 
	attempts INTEGER NOT NULL, 
	due_at DOUBLE NOT NULL, 
	PRIMARY KEY (seq)
);
CREATE TABLE signoff_requests (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	thread_id TEXT NOT NULL, 
	turn TEXT NOT NULL, 
	task TEXT NOT NULL, 
	fingerprint TEXT NOT NULL, 
	status TEXT NOT NULL, 
	requester TEXT NOT NULL, 
	lane TEXT, 
	due_at DOUBLE, 
	waited DOUBLE, 
	body TEXT NOT NULL, 
	PRIMARY KEY (seq), 
	UNIQUE (id)
);
INSERT INTO "signoff_requests" VALUES(1,'1ca485bc1431d088dacbd8068ae3b465','stored','71cd0cb7-1951-4f31-855b-76f9f8259bad','tools:923862b0-fb72-1a40-9fee-3541b8fa5a92','3d950bc740b86fd3100cec86ceb7dc85','pending','local','["refund_order", "medium", ["reviewer"]]',2.11359450706122088442e+09,NULL,'{"args":{"order_id":"o-1","amount":"20.00","reason":"迟到"},"policy_args":{"order_id":"o-1","amount":20.0,"reason":"迟到"},"description":"Refund 20.00 of order o-1","facts":{"risk_score":3,"suggestion":"Looks routine","item":"Headphones","total":"299.00","already_refunded":"0.00"},"id":"1ca485bc1431d088dacbd8068ae3b465","name":"refund_order","status":"pending","revision":1,"original_args":{"order_id":"o-1","amount":"20.00","reason":"迟到"},"args_schema":{"properties":{"order_id":{"maxLength":64,"title":"Order Id","type":"string"},"amount":{"description":"An amount of money, such as 12.50","title":"Amount","type":"string"},"reason":{"title":"Reason","type":"string"}},"required":["order_id","amount","reason"],"title":"refund_order","type":"object"},"answer_schema":null,"hints":{},"idempotent":true,"thread_id":"stored","tool_call_id":"call_43f48c5ef7a942eaa1d616a5","turn":"71cd0cb7-1951-4f31-855b-76f9f8259bad","task":"tools:923862b0-fb72-1a40-9fee-3541b8fa5a92","prompt":"refund_order order_id=o-1 amount=20 reason=迟到","requester":"local","graph_id":null,"verdicts":[{"rule":"the default","effect":"ask","risk":"medium","irreversible":false,"decisions":["approve","edit","reject","respond"],"confirm":false,"approvals":1,"roles":["reviewer"],"self_approval":true,"expires_after":315360000.0,"escalate_after":null,"escalate_to":[]}],"decisions":[],"confirming":false,"listed":true,"created_at":"2026-12-25T21:35:07.061221Z","escalated_at":null,"shown":{"task":"tools:923862b0-fb72-1a40-9fee-3541b8fa5a92","interrupt_id":"439d9f5207c62d1b37e210b99552c85d","revision":1,"answers":0,"bare":[]},"claim":null,"lease_until":null,"attempts":0,"result":null,"output":null,"settled_by":null}');
CREATE TABLE signoff_sessions (
	cookie_hash TEXT NOT NULL, 
	token_hash TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY (cookie_hash)
);
CREATE TABLE signoff_threads (
	id TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	graph_id TEXT NOT NULL, 
	wake_at DOUBLE, 
	touched_at DOUBLE NOT NULL, 
	lease_until DOUBLE DEFAULT '0' NOT NULL, 
	attempts INTEGER DEFAULT '0' NOT NULL, 
	recovering BOOLEAN DEFAULT 0 NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE signoff_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT signoff_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "signoff_version" VALUES('0001');
CREATE INDEX signoff_requests_requester ON signoff_requests (requester, lane, status, seq);
CREATE INDEX signoff_requests_due ON signoff_requests (due_at);
CREATE INDEX signoff_requests_turn ON signoff_requests (thread_id, turn);
CREATE INDEX signoff_requests_lane ON signoff_requests (lane, status, seq);
CREATE INDEX ix_signoff_threads_wake_at ON signoff_threads (wake_at);
CREATE INDEX ix_signoff_deletions_at ON signoff_deletions (at);
CREATE INDEX ix_signoff_notices_due_at ON signoff_notices (due_at);
CREATE INDEX signoff_audit_request ON signoff_audit (request_id, seq);
CREATE TRIGGER signoff_audit_no_update BEFORE update ON signoff_audit BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
CREATE TRIGGER signoff_audit_no_delete BEFORE delete ON signoff_audit BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
COMMIT;
