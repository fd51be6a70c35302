import { once } from "node:events";
import { connect, createSecureContext } from "node:tls";
import * as grpc from "@grpc/grpc-js";
import pLimit from "p-limit";
import { SERVER_NAME } from "../../shared/tls/identity.ts";
import { createAuthority, issueCredentials } from "../../shared/tls/issue.ts";
import { repeated, seconds } from "./measure.ts";
import { startPacks } from "./pack.ts";

const WARM_UP_ROUNDS = 3;
const HANDSHAKES_AT_ONCE = 64;

/**
 * `count` plain gRPC servers with open mutual-TLS connections. `round` gives the seconds for one call to each, and
 * `handshakes` those for a new TLS connection to each, with nothing sent over it.
 */
export async function bareServers(count) {
  const [packs, authority] = await Promise.all([startPacks(count), createAuthority("bench CA")]);
  const own = await issueCredentials(authority, { role: "coordinator", name: "bench" });
  const credentials = grpc.credentials.createSsl(
    ...[own.caPem, own.keyPem, own.certificatePem].map((pem) => Buffer.from(pem)),
  );
  const options = {
    "grpc.ssl_target_name_override": SERVER_NAME,
    "grpc.enable_channelz": 0,
    "grpc.enable_http_proxy": 0,
  };
  const ports = await pLimit(16).map(Array.from({ length: count }), async (_, index) => {
    const identity = await issueCredentials(authority, { role: "node", name: `n${index}` });
    return packs[index % packs.length].call("startEcho", identity);
  });
  const clients = ports.map((port) => new grpc.Client(`ipv4:127.0.0.1:${port}`, credentials, options));
  const same = (bytes) => bytes;
  const call = (client) =>
    new Promise((resolve, reject) => {
      client.makeUnaryRequest("/bench/Echo", same, same, Buffer.from("x"), (error) =>
        error ? reject(error) : resolve(),
      );
    });
  const round = () => seconds(() => Promise.all(clients.map(call)));
  await repeated(WARM_UP_ROUNDS, round);
  return {
    round,
    async handshakes() {
      const secureContext = createSecureContext({ ca: own.caPem, cert: own.certificatePem, key: own.keyPem });
      const sockets = [];
      const shake = (port) => {
        const socket = connect({
          host: "127.0.0.1",
          port,
          secureContext,
          servername: SERVER_NAME,
          ALPNProtocols: ["h2"],
        });
        sockets.push(socket);
        // The server speaks first, once it has checked the client's certificate.
        return once(socket, "readable");
      };
      return seconds(() => pLimit(HANDSHAKES_AT_ONCE).map(ports, shake)).finally(() => {
        for (const socket of sockets) socket.destroy();
      });
    },
    stop() {
      for (const client of clients) client.close();
      return Promise.all(packs.map((pack) => pack.stop()));
    },
  };
}
