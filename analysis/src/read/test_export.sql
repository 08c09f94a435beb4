-- A small export for tests.rs, with only the columns that the reader uses.

CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value);
INSERT INTO StringIds VALUES
    (1, 'saxpy'), (2, 'cudaMalloc_v3020'), (3, 'MPI_Waitall'), (4, 'poll'), (5, '/lib/libc.so.6');

CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, globalPid, demangledName);
INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (10, 20, 1, $PROCESS, 1), (30, 45, 0, $PROCESS, 1);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, end, deviceId, globalPid, bytes, copyKind);
INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (1, 5, 1, $PROCESS, 4096, 1);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMSET (start, end, deviceId, globalPid, bytes);
INSERT INTO CUPTI_ACTIVITY_KIND_MEMSET VALUES (6, 7, 1, $PROCESS, 64);
CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start, end, deviceId, globalPid);
INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (50, 60, 1, $PROCESS);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, nameId);
INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (1, 2, $THREAD, 2);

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

-- The second stack was taken at a context switch.
CREATE TABLE COMPOSITE_EVENTS (id, start, globalTid, cpuCycles);
INSERT INTO COMPOSITE_EVENTS VALUES (1, 11, $THREAD, 1), (2, 12, $THREAD, 0);
CREATE TABLE SAMPLING_CALLCHAINS (id, symbol, module, unresolved, stackDepth);
INSERT INTO SAMPLING_CALLCHAINS VALUES (1, 4, 5, 0, 0), (1, 1, 5, 0, 1), (2, 4, 5, 0, 0);

CREATE TABLE TARGET_INFO_SYSTEM_ENV AS SELECT 'Hostname' AS name, 'n1' AS value;
CREATE TABLE TARGET_INFO_SESSION_START_TIME AS SELECT 1700000000000000000 AS utcEpochNs;
CREATE TABLE ANALYSIS_DETAILS AS SELECT 100 AS duration;
CREATE TABLE DIAGNOSTIC_EVENT (severity, text);
INSERT INTO DIAGNOSTIC_EVENT VALUES (1, 'Profiling has started.'), (2, 'Events were lost.');
