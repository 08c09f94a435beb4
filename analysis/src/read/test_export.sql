-- A small export for tests.rs, with only the columns that the reader uses.

CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value);
INSERT INTO StringIds VALUES
    (1, 'saxpy'), (2, 'cudaMalloc_v3020'), (3, 'MPI_Waitall'), (4, 'poll'), (5, '/lib/libc.so.6'),
    (6, 'MPI_Sendrecv'), (7, 'MPI_Allreduce'), (8, '&lt;module&gt;');

CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, globalPid, demangledName);
INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (10, 20, 1, $PROCESS, 1), (30, 45, 0, $PROCESS, 1);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, end, deviceId, globalPid, bytes, copyKind);
INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (1, 5, 1, $PROCESS, 4096, 1);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMSET (start, end, deviceId, globalPid, bytes);
INSERT INTO CUPTI_ACTIVITY_KIND_MEMSET VALUES (6, 7, 1, $PROCESS, 64);
CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start, end, deviceId, globalPid, graphId);
INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (50, 60, 1, $PROCESS, 3);

-- The second row repeats the call, for its backtrace.
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, nameId, eventClass);
INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (1, 2, $THREAD, 2, 0), (1, 2, $THREAD, 2, 67);

-- One call has a row for each direction.
CREATE TABLE MPI_P2P_EVENTS (start, end, globalTid, textId, size);
INSERT INTO MPI_P2P_EVENTS VALUES (61, 61, $THREAD, 6, 8), (61, 64, $THREAD, 6, 16);

-- The world is split and duplicated. The last call is open, and has the times of the machine's clock.
CREATE TABLE MPI_RANKS AS SELECT $THREAD AS globalTid, 1 AS rank;
CREATE TABLE MPI_COMMUNICATORS (rank, commHandle, parentHandle, size, members);
INSERT INTO MPI_COMMUNICATORS VALUES (1, 70, 0, 4, NULL), (1, 71, 70, 2, '1,3'), (1, 72, 70, NULL, NULL);
CREATE TABLE MPI_COLLECTIVES_EVENTS (start, end, globalTid, textId, commHandle, size);
INSERT INTO MPI_COLLECTIVES_EVENTS VALUES
    (65, 66, $THREAD, 7, 70, 256), (67, 68, $THREAD, 7, 71, 128), (900000000095, 900000000095, $THREAD, 7, 72, 256);

-- One call waits for two requests.
CREATE TABLE MPI_START_WAIT_EVENTS (start, end, globalTid, textId);
INSERT INTO MPI_START_WAIT_EVENTS VALUES (70, 80, $THREAD, 3), (70, 80, $THREAD, 3);

-- The first call never returns, and the second row only marks the start of a long call.
CREATE TABLE OSRT_API (start, end, eventClass, globalTid, nameId);
INSERT INTO OSRT_API VALUES (85, NULL, 27, $THREAD, 4), (85, 86, 28, $THREAD, 4);

-- There are two domains, one mark and four ranges, of which the last is never closed.
CREATE TABLE NVTX_EVENTS (start, end, eventType, globalTid, domainId, textId, text);
INSERT INTO NVTX_EVENTS VALUES
    (0, NULL, 75, $THREAD, 1, NULL, 'solver'),
    (0, NULL, 75, $THREAD, 2, NULL, 'MPI'),
    (1, NULL, 34, $THREAD, 0, NULL, 'a mark'),
    (2, 90, 59, $THREAD, 0, NULL, 'step'),
    (3, 9, 59, $THREAD, 1, 1, NULL),
    (4, 8, 59, $THREAD, 2, 1, NULL),
    (5, NULL, 60, $THREAD, 0, NULL, NULL);

-- Of three Python samples, one is of a sleeping thread, and one has no stack.
ALTER TABLE NVTX_EVENTS ADD jsonText;
INSERT INTO NVTX_EVENTS (start, eventType, globalTid, domainId, text, jsonText) VALUES
    (0, 75, $THREAD, 3, 'Python Periodic Sampling', NULL),
    (12, 34, $THREAD, 3, NULL, '{"S": {"Thread state": "Running", "Frames": [{"Function": 8, "File": 5}]}}'),
    (13, 34, $THREAD, 3, NULL, '{"S": {"Thread state": "Blocking Wait", "Frames": [{"Function": 8, "File": 5}]}}'),
    (14, 34, $THREAD, 3, NULL, NULL);

-- The second stack was taken at a context switch.
CREATE TABLE COMPOSITE_EVENTS (id, start, globalTid, cpuCycles);
INSERT INTO COMPOSITE_EVENTS VALUES (1, 11, $THREAD, 1), (2, 12, $THREAD, 0);
CREATE TABLE SAMPLING_CALLCHAINS (id, symbol, module, unresolved, stackDepth);
INSERT INTO SAMPLING_CALLCHAINS VALUES (1, 4, 5, 0, 0), (1, 1, 5, 0, 1), (2, 4, 5, 0, 0);

CREATE TABLE TARGET_INFO_SYSTEM_ENV AS SELECT 'Hostname' AS name, 'n1' AS value;
CREATE TABLE TARGET_INFO_SESSION_START_TIME AS SELECT 1700000000000000000 AS utcEpochNs;
CREATE TABLE ANALYSIS_DETAILS AS SELECT 100 AS duration, 900000000000 AS startTime, 900000000100 AS stopTime;
CREATE TABLE DIAGNOSTIC_EVENT (severity, text);
INSERT INTO DIAGNOSTIC_EVENT VALUES (1, 'Profiling has started.'), (2, 'Events were lost.');
