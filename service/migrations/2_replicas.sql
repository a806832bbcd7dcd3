-- When its replica last said that it runs it. It stays 0 for a service that is no replica.
ALTER TABLE agentbox_executions ADD COLUMN seen_at BIGINT NOT NULL DEFAULT 0;
-- 1 once a replica has been asked to kill it.
ALTER TABLE agentbox_executions ADD COLUMN is_unwanted BIGINT NOT NULL DEFAULT 0;
CREATE INDEX agentbox_executions_running ON agentbox_executions (instance) WHERE status = 'running';
