import type { Cause } from "../../../shared/registry/causes.ts";
import { EXPOSED_LOGIN_REMEDY } from "../../../shared/registry/login.ts";

interface Advice {
  /** What went wrong, in words that follow the host's name. */
  readonly says: string;
  /** `entry` is the host's place in the plan, such as `registries."hub.example.com:8080"`. */
  readonly remedy: (entry: string) => string;
  /** The field of that entry which mends it. `image` and `proxy` stand for those lines of the plan. */
  readonly field?: string;
}

export const ADVICE: Readonly<Record<Cause, Advice>> = {
  "registry-unresolved": {
    says: "has a name that does not resolve",
    remedy: (entry) => `Correct the name, or set \`address: IP\` under ${entry}.`,
    field: "address",
  },
  "registry-refused": {
    says: "refused the connection",
    remedy: () => "Start the registry, or correct its port or address.",
  },
  "registry-no-route": {
    says: "cannot be reached: there is no route to it",
    remedy: () => "Correct its address, or give the nodes a way to it with `mirrors` or `proxy`.",
  },
  "registry-timeout": {
    says: "timed out",
    remedy: () => "Open the firewall between the nodes and it, or give them a way with `mirrors` or `proxy`.",
  },
  "registry-is-http": {
    says: "answered HTTPS in plain HTTP",
    remedy: (entry) => `Set \`plainHTTP: true\` under ${entry}.`,
    field: "plainHTTP",
  },
  "registry-is-https": {
    says: "wants HTTPS and was asked in plain HTTP",
    remedy: (entry) => `Remove \`plainHTTP\` from ${entry}, and any http:// before its name.`,
    field: "plainHTTP",
  },
  "registry-unknown-ca": {
    says: "has a certificate from an unknown CA",
    remedy: (entry) => `Set \`ca: {file: PATH}\` under ${entry} to the CA that signed it.`,
    field: "ca",
  },
  "registry-wrong-name": {
    says: "has a certificate for another name",
    remedy: () => "Call the registry by a name in its certificate, with `address` if that name does not resolve.",
  },
  "registry-certificate-expired": {
    says: "has a certificate that is out of date",
    remedy: () => "Renew the certificate, or set the node's clock right.",
  },
  "registry-client-certificate": {
    says: "wants a client certificate that it trusts",
    remedy: (entry) => `Set \`clientCert\` and \`clientKey\` under ${entry}.`,
    field: "clientCert",
  },
  "registry-login-needed": {
    says: "needs a login",
    remedy: (entry) =>
      `Set \`username\` and \`password\` under ${entry}. Some registries also answer so for a repository that they lack.`,
    field: "username",
  },
  "registry-login-rejected": {
    says: "rejected the login",
    remedy: (entry) => `Correct the login under ${entry}.`,
    field: "password",
  },
  "registry-login-exposed": {
    says: "would have containerd give its login away",
    remedy: () => `${EXPOSED_LOGIN_REMEDY} A host that it redirects to needs a login of its own there.`,
  },
  "registry-denied": {
    says: "denies the pull",
    remedy: (entry) => `Check the repository's name, and give a login that may pull from it under ${entry}.`,
    field: "username",
  },
  "registry-rate-limited": {
    says: "is rate limiting the node",
    remedy: (entry) => `Wait, give a login under ${entry}, or put a cache before it with \`mirrors\`.`,
  },
  "registry-proxy": {
    says: "cannot be reached through the proxy",
    remedy: () => "Correct `proxy`, or list the registry in `proxy.noProxy`.",
    field: "proxy",
  },
  "registry-bad-answer": {
    says: "does not answer as a working registry does",
    remedy: () => "Check its name and port, and read its log.",
  },
  "image-not-found": {
    says: "has no such repository or tag",
    remedy: () => "Correct the image's name or tag, or push it there.",
    field: "image",
  },
  "image-no-platform": {
    says: "has no build for the node's platform",
    remedy: () => "Push the image for that platform too, or keep it off these nodes with `select`.",
    field: "image",
  },
};

export function isCause(code: string): code is Cause {
  return Object.hasOwn(ADVICE, code);
}
