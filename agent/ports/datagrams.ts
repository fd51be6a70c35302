import { createSocket, type Socket } from "node:dgram";
import { once } from "node:events";
import { isIPv6 } from "node:net";

const PROBE = Buffer.from("kkctl probe");
/** Not the probe itself, so that two listeners cannot be set talking to each other. */
const ANSWER = Buffer.from("kkctl");
const RESEND_MS = 500;

interface Endpoint {
  readonly address: string;
  readonly port: number;
}

const socketFor = (address: string): Socket => createSocket(isIPv6(address) ? "udp6" : "udp4").on("error", () => {});

/** Answers probes at a UDP port. It binds the address, as an answer from any other would be dropped. */
export async function answerProbes({ address, port }: Endpoint): Promise<Socket> {
  const socket = socketFor(address).unref();
  socket.on("message", (message, sender) => {
    if (message.equals(PROBE) && sender.port > 0) socket.send(ANSWER, sender.port, sender.address);
  });
  try {
    await once(socket.bind(port, address), "listening");
    return socket;
  } catch (caught) {
    socket.close();
    throw caught;
  }
}

/** Sends probes until one is answered or refused. */
export async function probe({ address, port }: Endpoint, signal: AbortSignal): Promise<void> {
  const socket = socketFor(address);
  let resending: NodeJS.Timeout | undefined;
  try {
    socket.connect(port, address);
    await once(socket, "connect", { signal });
    socket.send(PROBE);
    resending = setInterval(() => socket.send(PROBE), RESEND_MS);
    await once(socket, "message", { signal });
  } finally {
    clearInterval(resending);
    socket.close();
  }
}
