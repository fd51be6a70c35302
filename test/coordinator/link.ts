import { once } from "node:events";
import { connect, createServer } from "node:net";

/** A TCP relay on loopback in front of a node, which a test can cut or hold up. */
export async function startLink(node) {
  const sockets = new Set();
  let connections = 0;
  const server = createServer((near) => {
    connections += 1;
    const far = connect(node.port, "127.0.0.1");
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(from.setNoDelay());
      from.on("data", (data) => (link.holds(from === near) ? held.push(() => to.write(data)) : to.write(data)));
      from.on("error", () => {}).on("close", () => sockets.delete(from) && to.destroy());
    }
  });
  const held = [];
  await once(server.listen(0, "127.0.0.1"), "listening");
  const link = {
    ...node,
    port: server.address().port,
    connections: () => connections,
    holds: (_towardsNode) => false,
    /** Once `condition` is true, nothing from the node gets through until `release`. */
    holdWhen(condition) {
      link.holds = (towardsNode) => !towardsNode && (held.length > 0 || condition());
    },
    release() {
      link.holds = () => false;
      for (const write of held.splice(0)) write();
    },
    cut() {
      for (const socket of sockets) socket.destroy();
    },
    close() {
      link.cut();
      server.close();
    },
  };
  return link;
}
