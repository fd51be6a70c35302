import { expect, it } from "vitest";
import { createScrubber, scrubbedJson, secretsIn } from "./scrub.ts";

const scrub = createScrubber([]);

it.each([
  "password: two HIDDEN words",
  "  - token: HIDDEN",
  "# password = 'HIDDEN'",
  "token: |\n  one\n\n  HIDDEN\nnext: 1",
  "password:\n  HIDDEN",
  "tokens:\n- HIDDEN",
  "password: folded\n  HIDDEN",
  'auth = """\nHIDDEN\n"""',
  'Authorization = [\n  "HIDDEN",\n]',
  'header = { x-own = "HIDDEN" }',
  'auth = { username = "u", password = "HIDDEN" }',
  '{"level":"info","password":"a \\" HIDDEN"}',
  'msg="{\\"token\\":\\"a HIDDEN\\"}"',
  "kubeadm join --token HIDDEN --certificate-key=HIDDEN",
  "    - name: DB_PASSWORD\n      value: HIDDEN",
  "Environment=AWS_SECRET_ACCESS_KEY=HIDDEN",
  "proxyconnect http://me:p@ss/HIDDEN@proxy:3128",
  "https_proxy=me:HIDDEN@proxy:3128",
  "https://HIDDEN@git.example.test/x",
  "GET https://s3.example.test/blob?X-Amz-Signature=HIDDEN",
  "sent Authorization: Bearer HIDDEN-HIDDEN",
  "joined with hidden.0123456789abcdef",
  "eyJhbGciOiJub25lIn0.HIDDEN.c2ln",
  "-----BEGIN EC PRIVATE KEY-----\nHIDDEN\n-----END EC PRIVATE KEY-----",
])("blanks %j", (text) => {
  expect(scrub(text)).not.toMatch(/hidden/i);
});

it.each([
  "pull https://registry.example.test:5000/v2/pause@sha256:0a1b",
  "- --authorization-mode=Node,RBAC\n- --enable-bootstrap-token-auth=true",
  "authorization:\n  mode: Webhook\n  webhook:\n    cacheAuthorizedTTL: 0s",
  'Bearer realm="https://auth.example.test/token"',
  "client-key: /var/lib/kubelet/pki/kubelet-client-current.pem",
])("keeps %j", (text) => {
  expect(scrub(text)).toBe(text);
});

it("keeps what follows a secret", () => {
  expect(scrub("- token: a\n  ttl: 1h\nnext: 1")).toBe("- token: [redacted]\n  ttl: 1h\nnext: 1");
  expect(scrub("failed to fetch token: dial tcp 10.0.0.1:443: refused")).toContain("10.0.0.1:443: refused");
});

it("finds a file's secrets in the forms that a log would have", () => {
  const auth = Buffer.from("robot:s3cret-one").toString("base64");
  const found = secretsIn(`auth = "${auth}"\nproxy = "http://me:s3cret%2Dtwo@proxy"\nname = "ordinary"`);
  expect(found).toEqual(expect.arrayContaining([auth, "s3cret-one", "s3cret-two"]));
  expect(found).not.toContain("ordinary");
});

it("leaves JSON valid", () => {
  const text = scrubbedJson({ password: 1234, note: 'token: "x"', list: ["known"] }, createScrubber(["known"]));
  expect(JSON.parse(text)).toEqual({ password: "[redacted]", note: "token: [redacted]", list: ["[redacted]"] });
});
