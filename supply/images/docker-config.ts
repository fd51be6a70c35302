import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import * as z from "zod";
import { KkError, systemCode } from "../../shared/errors.ts";
import { parseObject } from "../../shared/json.ts";
import { whyUnreadable } from "../plan-files/files.ts";

export interface Login {
  readonly username?: string;
  readonly password?: string;
  readonly identityToken?: string;
}

const text = z.string().optional();
const configSchema = z.object({
  auths: z
    .record(z.string(), z.object({ auth: text, username: text, password: text, identitytoken: text }))
    .default({}),
  credsStore: text,
  credHelpers: z.record(z.string(), z.string()).default({}),
});

const HUB = "https://index.docker.io/v1/";
const HELPER_TIMEOUT_MS = 60_000;

/** What `docker login` left for `host[:port]`, in its file or with a credential helper. */
export async function dockerLogin(authority: string): Promise<Login> {
  const { auths, credsStore, credHelpers } = await readConfig();
  const host = hostOf(authority);
  const find = <Value>(table: Record<string, Value>): Value | undefined =>
    Object.entries(table).find(([key]) => hostOf(key) === host)?.[1];
  const helper = find(credHelpers) ?? credsStore;
  const helped = helper && (await askHelper(helper, host === "docker.io" ? HUB : authority));
  if (helped) return helped;
  const { auth, username, password, identitytoken } = find(auths) ?? {};
  if (identitytoken) return { identityToken: identitytoken };
  const [name, ...rest] = auth ? Buffer.from(auth, "base64").toString().split(":") : [username, password];
  return name ? { username: name, password: rest.join(":") } : {};
}

function hostOf(key: string): string {
  const host = key.replace(/^https?:\/\/|\/.*$/g, "").toLowerCase();
  return /^(index|registry-1)\.docker\.io$/.test(host) ? "docker.io" : host;
}

async function readConfig(): Promise<z.output<typeof configSchema>> {
  const path = join(process.env.DOCKER_CONFIG || join(homedir(), ".docker"), "config.json");
  try {
    return configSchema.parse(JSON.parse((await readFile(path, "utf8")).trim() || "{}"));
  } catch (caught) {
    const code = systemCode(caught);
    if (code === "ENOENT") return configSchema.parse({});
    // A parser's message would quote the file, which holds passwords.
    const message = code ? whyUnreadable(path, caught) : `${path} is not a Docker configuration`;
    throw new KkError({ code: "input-unreadable", message, remedy: "Mend it, or point DOCKER_CONFIG elsewhere." });
  }
}

/** Asks a Docker credential helper. If it is missing or has no login, the request stays anonymous. */
async function askHelper(helper: string, server: string): Promise<Login | undefined> {
  const options = { input: server, reject: false, timeout: HELPER_TIMEOUT_MS };
  const { execa } = await import("execa"); // slow to load, and most commands ask no helper
  const { stdout } = await execa(`docker-credential-${helper}`, ["get"], options);
  const { Username: username, Secret: secret } = parseObject(stdout ?? "");
  if (typeof username !== "string" || typeof secret !== "string" || secret === "") return undefined;
  return username === "<token>" ? { identityToken: secret } : { username, password: secret };
}
