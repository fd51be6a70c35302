import { subscribe } from "node:diagnostics_channel";
import type { Http2Session } from "node:http2";
import type { Server, Socket } from "node:net";
import type { TLSSocket } from "node:tls";

const UPLOAD_WINDOW_BYTES = 2 * 1024 * 1024;

let isSubscribed = false;

/**
 * Gives every caller that has shown a valid certificate a wide HTTP/2 window. With the usual one, an upload waits for a
 * round trip after every 64 KB. grpc-js has that setting only for clients, and does not hand out its HTTP/2 servers, so
 * they are found through the connections that Node.js reports.
 */
export function widenUploadWindows(): void {
  if (isSubscribed) return;
  isSubscribed = true;
  subscribe("net.server.socket", (message) => {
    const { server } = (message as { socket: Socket & { server?: Server } }).socket;
    if (server && !server.listeners("session").includes(widen)) server.on("session", widen);
  });
}

function widen(session: Http2Session): void {
  if (session.destroyed || !(session.socket as TLSSocket).authorized) return;
  session.settings({ initialWindowSize: UPLOAD_WINDOW_BYTES });
  session.setLocalWindowSize(UPLOAD_WINDOW_BYTES);
}
