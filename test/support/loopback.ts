import { once } from "node:events";
import { connect } from "node:net";
import type { ServiceSite } from "../lab/services/site.ts";
import { asListener } from "../lab/sockets.ts";
import { tempDir } from "./temp-dir.ts";

const ADDRESS = "127.0.0.1";

/** Runs `startRegistry` or `serveFolder` on this machine's loopback, with no lab. The caller stops what it starts. */
export function loopback(): ServiceSite {
  return {
    address: ADDRESS,
    isolated: false,
    entry: ["setpriv", "--pdeathsig=KILL"],
    listen: (server, port = 0) => asListener(server.listen(port, ADDRESS)),
    dial: async (address, port) => {
      const socket = connect(port, address);
      await once(socket, "connect");
      return socket;
    },
    tempDir: async (prefix) => tempDir(prefix),
  };
}
