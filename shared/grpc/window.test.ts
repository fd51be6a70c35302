import { once } from "node:events";
import { connect } from "node:http2";
import { Server } from "@grpc/grpc-js";
import { expect, it, onTestFinished } from "vitest";
import { LiveCredentials } from "../tls/credentials.ts";
import { anonymousServerCredentials, serverCredentials } from "../tls/grpc.ts";
import { createAuthority, issueCredentials } from "../tls/issue.ts";
import { listen } from "./server.ts";

const WIDE = 2 * 1024 * 1024;
const USUAL = 65_535;

it.each([
  ["a caller with a certificate", serverCredentials, true, WIDE],
  ["a caller without one", anonymousServerCredentials, false, USUAL],
])("%s may send so much before it waits for the server", async (_, credentialsOf, showsCertificate, bytes) => {
  const authority = await createAuthority("test CA");
  const own = await issueCredentials(authority, { role: "node", name: "n1" });
  const caller = await issueCredentials(authority, { role: "coordinator", name: "c1" });
  const server = new Server();
  onTestFinished(() => server.forceShutdown());
  const port = await listen(server, "127.0.0.1:0", credentialsOf(new LiveCredentials(own)));

  const session = connect(`https://127.0.0.1:${port}`, {
    ca: own.caPem,
    checkServerIdentity: () => undefined,
    ...(showsCertificate && { cert: caller.certificatePem, key: caller.keyPem }),
  });
  onTestFinished(() => session.destroy());
  // The answer to a call comes after all that the server sent when the connection opened.
  await once(session.request({ ":method": "POST", ":path": "/none" }).end(), "response");
  expect([session.remoteSettings.initialWindowSize, session.state.remoteWindowSize]).toEqual([bytes, bytes]);
});
