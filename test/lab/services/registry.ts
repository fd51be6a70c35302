import { open, readFile, stat } from "node:fs/promises";
import { createServer } from "node:net";
import { join, posix } from "node:path";
import { execa } from "execa";
import { registryPath } from "../cache/debian.ts";
import { busyboxImage, type CachedImage, kubernetesImages } from "../cache/images.ts";
import { eventually } from "../eventually.ts";
import { put, run } from "../shell.ts";
import { type Authority, createAuthority, type KeyPair } from "./certificates.ts";
import { parseRegistryLog, type RegistryRequest } from "./registry-log.ts";
import { addToStorage, storeTinyImage, type TinyImageOptions } from "./registry-storage.ts";
import type { ServiceSite } from "./site.ts";
import { type Login, startTokenServer, type TokenRequest } from "./token-server.ts";

export interface RegistryOptions {
  /** By default a free one. */
  port?: number;
  /** Demands this login: by htpasswd, or at the token server if `token` is set. */
  login?: Login;
  /** Bearer tokens. Without `login`, anyone gets one. */
  token?: boolean;
  /** TLS under a private CA, for the site's address unless `names` says otherwise. */
  tls?: boolean | { names?: string[]; authority?: Authority; clientCertificates?: boolean };
  /** Fills it with busybox and the images of these Kubernetes versions, under their upstream paths. */
  kubernetes?: string[];
  /** Puts those images under this repository path. */
  prefix?: string;
  /** Serves the API at this path + /v2/. */
  urlPrefix?: string;
}

export interface Registry {
  /** Address and port, as in an image name. */
  host: string;
  port: number;
  url: string;
  options: RegistryOptions;
  /** The path of the CA's certificate, with TLS. */
  ca?: string;
  /** A certificate that it accepts, if it demands one. */
  client?: KeyPair;
  /** Builds a tiny image as `repository:tag` and returns its digest. It can be pulled, but has nothing to run. */
  pushImage(name: string, options?: TinyImageOptions): Promise<string>;
  /** Adds one of the lab's runnable images as `repository:tag` and returns its digest. */
  addImage(name: string, image: CachedImage): Promise<string>;
  /** Requests since the start or `clearRequests`. The registry logs one just after it has answered. */
  requests(): Promise<RegistryRequest[]>;
  tokenRequests(): TokenRequest[];
  clearRequests(): Promise<void>;
  stop(): Promise<void>;
  /** Starts it again after `stop`, with its images. */
  start(): Promise<void>;
}

async function htpasswd(dir: string, { username, password }: Login): Promise<object> {
  // distribution takes only bcrypt, which perl has from the system's crypt(3).
  const hash = await run(["perl", "-e", "print crypt(<STDIN>, '$2b$04$' . '.' x 22)"], { input: password });
  await put(join(dir, "htpasswd"), `${username}:${hash}\n`);
  return { htpasswd: { realm: "lab", path: join(dir, "htpasswd") } };
}

async function freePortAt(site: ServiceSite): Promise<number> {
  const { port, close } = await site.listen(createServer());
  await close();
  return port;
}

/** Starts a real CNCF distribution. In a lab it also answers at the site's IPv6 and loopback addresses. */
export async function startRegistry(site: ServiceSite, options: RegistryOptions = {}): Promise<Registry> {
  const dir = await site.tempDir("registry");
  const [storage, log, configFile] = [join(dir, "storage"), join(dir, "log"), join(dir, "config.json")];
  const port = options.port ?? (await freePortAt(site));
  const host = `${site.address}:${port}`;
  const tls = options.tls === true ? {} : options.tls || undefined;
  const authority = tls && (tls.authority ?? (await createAuthority(dir)));
  const identity = await authority?.issue(tls?.names ?? [site.address]);
  const client = tls?.clientCertificates ? await authority?.issue(["client"]) : undefined;
  const tokens = options.token
    ? await startTokenServer(site, options.login, await authority?.issue([site.address]))
    : undefined;

  const config = {
    version: "0.1",
    log: { level: "info", formatter: "json", accesslog: { disabled: true } },
    storage: { filesystem: { rootdirectory: storage }, delete: { enabled: true } },
    auth: tokens ? { token: tokens.settings } : options.login && (await htpasswd(dir, options.login)),
    http: {
      addr: site.isolated ? `:${port}` : host,
      secret: "lab",
      prefix: options.urlPrefix && posix.join("/", options.urlPrefix, "/"),
      tls: identity && { certificate: identity.cert, key: identity.key, clientcas: client && [authority?.cert] },
    },
  };
  await put(configFile, JSON.stringify(config));

  const addImage = (name: string, image: CachedImage): Promise<string> =>
    addToStorage(storage, name, image.folder, image);
  if (options.kubernetes) {
    const images = [await busyboxImage()];
    for (const version of options.kubernetes) images.push(...(await kubernetesImages(version)));
    for (const image of images)
      await addImage(posix.join(options.prefix ?? "", image.source.replace(/^[^/]+\//, "")), image);
  }

  let stop = async (): Promise<void> => {};
  const start = async (): Promise<void> => {
    await stop();
    const [program = "", ...args] = [...site.entry, await registryPath(), "serve", configFile];
    const output = await open(log, "a");
    const { size } = await output.stat();
    const stdio = output.fd as 1; // execa's types list only the standard descriptors
    const server = execa(program, args, { stdio: ["ignore", stdio, stdio], reject: false });
    await output.close();
    stop = async () => {
      server.kill("SIGKILL");
      await server;
    };
    const newLog = async (): Promise<string> => (await readFile(log)).subarray(size).toString();
    const isUp = async (): Promise<boolean> =>
      (await newLog()).includes("listening on") && Boolean((await site.dial(site.address, port)).destroy());
    await eventually(async () => server.exitCode !== null || (await isUp()), { interval: 20 });
    if (server.exitCode !== null) throw new Error(`The registry at ${host} did not start:\n${await newLog()}`);
  };
  await start();

  let logStart = 0;
  return {
    host,
    port,
    url: `${tls ? "https" : "http"}://${host}`,
    options,
    ca: authority?.cert,
    client,
    addImage,
    pushImage: async (name, image = {}) => {
      const folder = await site.tempDir("image");
      return addToStorage(storage, name, folder, await storeTinyImage(folder, name, image));
    },
    requests: async () =>
      parseRegistryLog((await readFile(log)).subarray(logStart).toString(), options.login?.username),
    tokenRequests: () => [...(tokens?.requests ?? [])],
    clearRequests: async () => {
      logStart = (await stat(log)).size;
      tokens?.requests.splice(0);
    },
    stop: () => stop(),
    start,
  };
}
