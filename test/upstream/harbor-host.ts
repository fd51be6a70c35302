import { generateKeyPairSync } from "node:crypto";
import { eventually, type Lab, startRegistry } from "../support/index.ts";
import { privateRegistry } from "./folder.ts";

const imageOf = (part: string): string => `docker.io/goharbor/harbor-${part}:v2.14.4`;

export const HARBOR_IMAGES = ["core", "jobservice"].map(imageOf);
export const ADMIN = { username: "admin", password: "Harbor12345" };

const LOGGERS = [{ name: "STD_OUTPUT", level: "INFO" }];
const JOB_SERVICE = {
  protocol: "http",
  port: 8081,
  worker_pool: {
    workers: 2,
    backend: "redis",
    redis_pool: { redis_url: "redis://127.0.0.1:6379/2", namespace: "jobs" },
  },
  job_loggers: LOGGERS,
  loggers: LOGGERS,
};

/** Harbor's core and job service on a lab host, with Debian's PostgreSQL and Redis, and a lab registry for its storage. */
export async function startHarborCore(lab: Lab) {
  const host = await lab.up("harbor", { variant: "containerd", packages: ["postgresql", "redis-server"] });
  const authority = `${host.address}:8080`;
  const login = { username: "core", password: "storage" };
  const [storage, source] = [await startRegistry(lab, { login }), await privateRegistry(lab, HARBOR_IMAGES)];
  const settings = {
    CONFIG_PATH: "/etc/core/app.conf",
    EXT_ENDPOINT: `http://${authority}`,
    CORE_URL: `http://${authority}`,
    CORE_LOCAL_URL: "http://127.0.0.1:8080",
    TOKEN_SERVICE_URL: `http://${authority}/service/token`,
    JOBSERVICE_URL: "http://127.0.0.1:8081",
    // Nothing listens there, as pushes and pulls need neither.
    REGISTRY_CONTROLLER_URL: "http://127.0.0.1:8082",
    PORTAL_URL: "http://127.0.0.1:8082",
    REGISTRY_URL: storage.url,
    REGISTRY_CREDENTIAL_USERNAME: login.username,
    REGISTRY_CREDENTIAL_PASSWORD: login.password,
    _REDIS_URL_CORE: "redis://127.0.0.1:6379/0",
    _REDIS_URL_REG: "redis://127.0.0.1:6379/1",
    POSTGRESQL_HOST: "127.0.0.1",
    POSTGRESQL_USERNAME: "harbor",
    POSTGRESQL_PASSWORD: "harbor",
    POSTGRESQL_DATABASE: "registry",
    HARBOR_ADMIN_PASSWORD: ADMIN.password,
    CORE_SECRET: "core-secret",
    JOBSERVICE_SECRET: "jobs-secret",
    CSRF_KEY: "c".repeat(32),
    PERMITTED_REGISTRY_TYPES_FOR_PROXY_CACHE: "docker-registry",
  };
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  await host.writeFile("/etc/core/private_key.pem", privateKey.export({ type: "pkcs1", format: "pem" }));
  await host.writeFile("/etc/core/key", "k".repeat(16));
  await host.writeFile("/etc/core/app.conf", "runmode = prod\n[prod]\nhttpport = 8080\n");
  await host.writeFile(
    "/etc/core/env",
    Object.entries(settings)
      .map(([name, value]) => `${name}=${value}\n`)
      .join(""),
  );
  await eventually(() => host.exec("pg_isready"));
  await host.exec(["runuser", "-u", "postgres", "psql"], {
    input: "CREATE USER harbor PASSWORD 'harbor'; CREATE DATABASE registry OWNER harbor;",
  });
  await host.writeFile("/etc/core/jobs.yaml", JSON.stringify(JOB_SERVICE));

  async function start(part: string, ...args: string[]) {
    const image = imageOf(part).replace("docker.io", source.host);
    const { username, password } = source.options.login;
    await host.exec(["ctr", "images", "pull", "--local", "--skip-verify", `--user=${username}:${password}`, image]);
    await host.exec([
      ...["systemd-run", `--unit=harbor-${part}`, "ctr", "run", "--net-host", "--env-file=/etc/core/env"],
      ...[
        "--mount=type=bind,src=/etc/core,dst=/etc/core,options=rbind:ro",
        image,
        part,
        `/harbor/harbor_${part}`,
        ...args,
      ],
    ]);
  }

  /** Calls Harbor's API as its administrator. With a body it posts. */
  async function api(path: string, body?: object) {
    const post = body ? ["--json", JSON.stringify(body)] : [];
    const user = `--user ${ADMIN.username}:${ADMIN.password}`.split(" ");
    const { stdout } = await lab.exec([
      "curl",
      "-sS",
      "--fail-with-body",
      ...user,
      ...post,
      `http://${authority}/api/v2.0/${path}`,
    ]);
    return stdout === "" ? undefined : JSON.parse(stdout);
  }
  const answers = (ask: () => Promise<unknown>) =>
    eventually(ask, { timeout: 120_000, interval: 1000 }).catch(async (caught) => {
      throw new Error(`${caught}\n${await host.output("journalctl -u 'harbor-*' -n 30")}`);
    });
  await start("core");
  await answers(() => api("projects"));
  await start("jobservice", "-c", "/etc/core/jobs.yaml");
  await answers(() => host.exec("curl -sS http://127.0.0.1:8081/api/v1/stats"));
  return { authority, api };
}
