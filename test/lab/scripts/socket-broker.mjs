// Runs in a lab's network namespace and hands sockets made there to its parent. A socket keeps its namespace.
import { connect, createServer } from "node:net";

process.on("message", ({ id, action, host, port }) => {
  // A paused socket reads nothing, so a greeting from the other end reaches the parent.
  const handle = action === "listen" ? createServer().listen(port, host) : connect(port, host).pause();
  handle.on("error", ({ message, code }) => process.send({ id, error: { message, code } }));
  handle.on("connect", () => process.send({ id }, handle));
  handle.on("listening", () => process.send({ id }, handle, () => handle.close()));
});
process.on("disconnect", () => process.exit());
