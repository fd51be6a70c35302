import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import { script } from "./shell.ts";

interface Reply {
  id: number;
  error?: { message: string; code: string };
}

export interface Listener {
  port: number;
  /** Stops listening and cuts open connections. */
  close(): Promise<void>;
}

/** Waits for a server that was told to listen. */
export async function asListener(server: Server): Promise<Listener> {
  const connections = new Set<Socket>();
  server.on("connection", (socket) => {
    connections.add(socket);
    socket.on("close", () => connections.delete(socket));
  });
  await once(server, "listening");
  const close = async (): Promise<void> => {
    for (const socket of connections) socket.destroy();
    await new Promise((resolve) => server.close(resolve));
  };
  return { port: (server.address() as AddressInfo).port, close };
}

/** Gives this process real sockets inside a lab's network namespace. */
export class Sockets {
  private readonly broker: ChildProcess;
  private readonly waiting = new Map<number, (outcome: Server | Socket | Error) => void>();
  private readonly listeners = new Set<Listener>();
  private nextId = 0;

  constructor(entry: string[]) {
    const [program = "", ...args] = [...entry, process.execPath, script("socket-broker.mjs")];
    this.broker = spawn(program, args, { stdio: ["ignore", "ignore", "inherit", "ipc"] });
    this.broker.on("message", ({ id, error }: Reply, handle) => {
      this.waiting.get(id)?.(error ? Object.assign(new Error(error.message), error) : (handle as Server | Socket));
    });
    this.broker.on("exit", () => {
      for (const settle of this.waiting.values()) settle(new Error("The lab is gone"));
    });
  }

  async listen(server: Server, host: string, port: number): Promise<Listener> {
    return this.track(server.listen(await this.request("listen", host, port)));
  }

  async dial(host: string, port: number): Promise<Socket> {
    return (await this.request("connect", host, port)) as Socket;
  }

  forward(host: string, port: number): Promise<Listener> {
    const relay = createServer({ noDelay: true }, async (near) => {
      near.on("error", () => near.destroy());
      const far = await this.dial(host, port).catch(() => undefined);
      if (!far || near.destroyed) {
        far?.destroy();
        near.destroy();
        return;
      }
      far.setNoDelay().on("error", () => near.destroy());
      near.on("close", () => far.destroy());
      near.pipe(far).pipe(near);
    });
    return this.track(relay.listen(0, "127.0.0.1"));
  }

  async close(): Promise<void> {
    await Promise.all([...this.listeners].map((listener) => listener.close()));
    this.broker.kill();
  }

  private async track(server: Server): Promise<Listener> {
    const listener = await asListener(server);
    this.listeners.add(listener);
    return listener;
  }

  private request(action: "listen" | "connect", host: string, port: number): Promise<Server | Socket> {
    const id = this.nextId++;
    return new Promise((resolve, reject) => {
      const settle = (outcome: Server | Socket | Error): void => {
        this.waiting.delete(id);
        if (outcome instanceof Error) reject(outcome);
        else resolve(outcome);
      };
      this.waiting.set(id, settle);
      this.broker.send({ id, action, host, port }, (error) => error && settle(error));
    });
  }
}
