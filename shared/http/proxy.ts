import ipaddr from "ipaddr.js";
import { withoutBrackets } from "../values/host.ts";

export interface ProxySettings {
  readonly http?: URL;
  readonly https?: URL;
  readonly noProxy: readonly string[];
}

export function proxyFromEnvironment(env: NodeJS.ProcessEnv = process.env): ProxySettings {
  const variable = (name: string): string => env[name] || env[name.toUpperCase()] || "";
  const url = (text: string): URL | undefined => URL.parse(text.includes("://") ? text : `http://${text}`) ?? undefined;
  return {
    http: url(variable("http_proxy")),
    https: url(variable("https_proxy")),
    noProxy: variable("no_proxy").split(/[\s,]+/),
  };
}

/** The proxy for a URL, by the rules of Go programs such as containerd: loopback never has one. */
export function proxyFor(url: URL, settings: ProxySettings): URL | undefined {
  const host = withoutBrackets(url.hostname);
  if (host === "localhost" || (ipaddr.isValid(host) && ipaddr.process(host).range() === "loopback")) return undefined;
  const secure = url.protocol === "https:";
  const port = url.port || (secure ? "443" : "80");
  if (settings.noProxy.some((entry) => exempts(entry.toLowerCase(), host, port))) return undefined;
  return secure ? settings.https : settings.http;
}

function exempts(entry: string, host: string, port: string): boolean {
  if (entry === "*" || entry === host) return true;
  if (ipaddr.isValidCIDR(entry)) {
    const range = ipaddr.parseCIDR(entry);
    return ipaddr.isValid(host) && ipaddr.parse(host).kind() === range[0].kind() && ipaddr.parse(host).match(range);
  }
  const [, name, entryPort = port] = /^(?:\*?\.)?\[?(.+?)\]?(?::(\d+))?$/.exec(entry) ?? [];
  return name !== undefined && entryPort === port && (host === name || host.endsWith(`.${name}`));
}
