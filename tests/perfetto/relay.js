// Runs as a worker, and carries messages between query.py and Perfetto's engine.
async function relay() {
  importScripts("engine_bundle.js");
  // The engine finishes starting in a promise's callback.
  await new Promise(resume => setTimeout(resume));

  // It takes this object for a MessagePort, and has sent all its replies when a call returns.
  const replies = [];
  const port = { postMessage: reply => replies.push(reply) };
  self.onmessage({ data: port });
  for (;;) {
    const request = await fetch("replies", { method: "POST", body: await new Blob(replies.splice(0)).arrayBuffer() });
    port.onmessage({ data: new Uint8Array(await request.arrayBuffer()) });
  }
}

relay().catch(error => fetch("crash", { method: "POST", body: String(error) }));
