openapi: 3.1.0
info:
  title: Postern control API
  version: "1"
  description: |
    HTTP/1.1 and JSON, on a Unix socket or over mutual TLS. api.md is the guide.

    Changes are applied one at a time, and are on disk and enforced before the answer. A path that
    is not listed gets 404, and a method that is not listed gets 405 with an Allow header. The
    schemas list every key of this version. A later one may add keys to its replies.
servers:
  - url: http://postern
    description: The Unix socket, `control.socket`. Whoever can open it is an admin.
  - url: https://{address}
    description: The TCP listener, `control.listen`.
    variables:
      address: { default: "gateway.example.com:7443" }
security:
  - {}
  - certificate: []

paths:
  /v1/sandboxes:
    get:
      operationId: listSandboxes
      summary: List the sandboxes, sorted by id
      responses:
        "200":
          description: All of them, whether the file, the API or a fleet made them.
          content:
            application/json:
              schema:
                type: object
                required: [sandboxes]
                additionalProperties: false
                properties:
                  sandboxes: { type: array, items: { $ref: "#/components/schemas/Summary" } }
        "400": { $ref: "#/components/responses/Invalid" }
        "403": { $ref: "#/components/responses/Forbidden" }

  /v1/sandboxes/{id}:
    parameters:
      - $ref: "#/components/parameters/Id"
    get:
      operationId: getSandbox
      summary: Show a sandbox
      responses:
        "200": { $ref: "#/components/responses/Sandbox" }
        "400": { $ref: "#/components/responses/Invalid" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Unknown" }
    put:
      operationId: putSandbox
      summary: Create a sandbox, or replace its whole definition
      description: >-
        The new policy and `inbound` are compared with those in force. Each PUT restarts the ttl.
      parameters:
        - $ref: "#/components/parameters/Widen"
        - $ref: "#/components/parameters/IfMatch"
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Definition" }
      responses:
        "200": { $ref: "#/components/responses/Sandbox", description: It was updated. }
        "201": { $ref: "#/components/responses/Sandbox", description: It was created. }
        "400":
          $ref: "#/components/responses/Invalid"
          description: >-
            The request is invalid. So is a port outside `bridge.ports`, and an inline policy that
            sets `networks` or binds a secret outside its `hosts`.
        "403":
          $ref: "#/components/responses/Forbidden"
          description: >-
            The caller may not do this (`caller_not_allowed`), or an inline policy is wider than
            `control.ceiling` (`widening_refused`, with `diff`), which `widen` does not override.
        "408": { $ref: "#/components/responses/TooSlow" }
        "409":
          $ref: "#/components/responses/Conflict"
          description: >-
            It widens (`widening_refused`, with `diff` and `policy_hash`), the port, MAC or address
            is taken or is the host's, the sandbox is the file's or a fleet's, or the gateway has
            65,535 sandboxes (`limit_exceeded`).
        "412": { $ref: "#/components/responses/Stale" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "500": { $ref: "#/components/responses/Unseated" }
        "503": { $ref: "#/components/responses/Unavailable" }
    delete:
      operationId: deleteSandbox
      summary: Cut a sandbox off, and destroy its CA
      parameters:
        - $ref: "#/components/parameters/IfMatch"
      responses:
        "204": { description: It is gone. }
        "400": { $ref: "#/components/responses/Invalid" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Unknown" }
        "409":
          $ref: "#/components/responses/Conflict"
          description: The sandbox is the file's or a fleet's.
        "412": { $ref: "#/components/responses/Stale" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/sandboxes/{id}/context:
    parameters:
      - $ref: "#/components/parameters/Id"
    put:
      operationId: putContext
      summary: Replace the context that a sandbox's audit records carry
      description: A request carries the context that was in force when it began.
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Context" }
      responses:
        "204": { description: Later requests carry it. }
        "400": { $ref: "#/components/responses/Invalid" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Unknown" }
        "408": { $ref: "#/components/responses/TooSlow" }
        "413": { $ref: "#/components/responses/TooLarge" }

  /v1/sandboxes/{id}/ca:
    parameters:
      - $ref: "#/components/parameters/Id"
    post:
      operationId: rotateCa
      summary: Replace a sandbox's CA
      description: Open connections go on. Old session tickets do not resume.
      responses:
        "200": { $ref: "#/components/responses/Sandbox" }
        "400": { $ref: "#/components/responses/Invalid" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Unknown" }
        "409":
          description: The sandbox is a fleet's.
          content:
            application/problem+json:
              schema: { $ref: "#/components/schemas/Problem" }
        "500": { $ref: "#/components/responses/Unseated" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/sandboxes/{id}/narrowing:
    parameters:
      - $ref: "#/components/parameters/Id"
    delete:
      operationId: liftNarrowing
      summary: Lift what `narrow_to` has done to a sandbox
      description: A fleet's sandbox gets 409.
      parameters:
        - $ref: "#/components/parameters/Widen"
        - $ref: "#/components/parameters/IfMatch"
      responses:
        "200": { $ref: "#/components/responses/Sandbox" }
        "400": { $ref: "#/components/responses/Invalid" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Unknown" }
        "409": { $ref: "#/components/responses/Conflict" }
        "412": { $ref: "#/components/responses/Stale" }
        "500": { $ref: "#/components/responses/Unseated" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/reload:
    post:
      operationId: reload
      summary: Read the file and the secrets again, and apply all of it or nothing
      parameters:
        - $ref: "#/components/parameters/Widen"
      responses:
        "200":
          description: What has changed.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Diff" }
        "400":
          $ref: "#/components/responses/Invalid"
          description: >-
            The file is invalid (`detail` has its line), changes a key that needs a restart, or no
            longer fits a sandbox that the API made; or the `--before-reload` program has failed.
        "403": { $ref: "#/components/responses/Forbidden" }
        "409": { $ref: "#/components/responses/Conflict" }
        "500": { $ref: "#/components/responses/Unseated" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/secrets/{name}/revoke:
    parameters:
      - { name: name, in: path, required: true, schema: { $ref: "#/components/schemas/Name" } }
    post:
      operationId: revokeSecret
      summary: Stop using a secret's value, until its source holds another
      description: Streams that carry it are cut, and new requests get 403 `revoked`.
      responses:
        "204": { description: The value is out of use. }
        "400": { $ref: "#/components/responses/Invalid" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Unknown" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/events:
    get:
      operationId: followEvents
      summary: Stream the audit log
      parameters:
        - name: sandbox
          in: query
          description: Only this sandbox's records.
          schema: { $ref: "#/components/schemas/Id" }
        - name: after
          in: query
          description: The last `seq` seen. 0 is all that is kept. Without it, from now on.
          schema: { type: integer, minimum: 0 }
        - name: follow
          in: query
          description: With false, the reply ends at the present end of the log.
          schema: { type: boolean, default: true }
      responses:
        "200":
          description: The log's lines, byte for byte. The schema is that of one line.
          content:
            application/x-ndjson:
              schema: { $ref: "#/components/schemas/Record" }
        "400":
          $ref: "#/components/responses/Invalid"
          description: The query is invalid, or `after` is past the last record.
        "403": { $ref: "#/components/responses/Forbidden" }
        "410":
          description: Records that follow `after` have been deleted, under `audit.max_size`.
          content:
            application/problem+json:
              schema: { $ref: "#/components/schemas/Problem" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/status:
    get:
      operationId: getStatus
      summary: Health, versions and sandboxes
      responses:
        "200":
          description: Also while it starts or stops; see `serving`.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Status" }
        "403": { $ref: "#/components/responses/Forbidden" }

  /metrics:
    get:
      operationId: getMetrics
      summary: Metrics for Prometheus
      responses:
        "200":
          description: The text exposition format.
          content:
            text/plain:
              schema: { type: string }
        "403": { $ref: "#/components/responses/Forbidden" }

components:
  securitySchemes:
    certificate:
      type: mutualTLS
      description: >-
        A certificate from `control.client_ca`, whose common name is in `control.admins`, or for
        GET alone, in `control.readers`.

  parameters:
    Id: { name: id, in: path, required: true, schema: { $ref: "#/components/schemas/Id" } }
    Widen:
      name: widen
      in: query
      description: Approves a change that widens.
      schema: { type: boolean, default: false }
    IfMatch:
      name: If-Match
      in: header
      description: The `policy_hash` that must be in force, quoted or bare, or `*` for any.
      schema: { type: string }

  responses:
    Sandbox:
      description: The sandbox as it now stands.
      headers:
        ETag:
          description: Its `policy_hash`, in quotes.
          required: true
          schema: { type: string, pattern: '^"[0-9a-f]{16}"$' }
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Sandbox" }
    Invalid:
      description: The id, the query or the body is invalid. An unknown key is invalid.
      content:
        application/problem+json:
          schema: { $ref: "#/components/schemas/Problem" }
    Forbidden:
      description: The caller's certificate does not allow this (`caller_not_allowed`).
      content:
        application/problem+json:
          schema: { $ref: "#/components/schemas/Problem" }
    Unknown:
      description: Nothing has that name.
      content:
        application/problem+json:
          schema: { $ref: "#/components/schemas/Problem" }
    Conflict:
      description: It widens (`widening_refused`, with `diff`), and `widen` was not given.
      content:
        application/problem+json:
          schema: { $ref: "#/components/schemas/Problem" }
    Stale:
      description: If-Match is not the `policy_hash` in force, which the reply gives.
      content:
        application/problem+json:
          schema: { $ref: "#/components/schemas/Problem" }
    TooSlow:
      description: The body took over 10 seconds.
      content:
        application/problem+json:
          schema: { $ref: "#/components/schemas/Problem" }
    TooLarge:
      description: The body is over 1 MiB.
      content:
        application/problem+json:
          schema: { $ref: "#/components/schemas/Problem" }
    Unseated:
      description: >-
        The change is saved, but the kernel refuses a sandbox's port, route or rules, so it passes
        nothing. Its `problem` says why.
      content:
        application/problem+json:
          schema: { $ref: "#/components/schemas/Problem" }
    Unavailable:
      description: >-
        A secret cannot be read (`secret_unavailable`), the audit log cannot be used
        (`audit_unavailable`), or the state folder cannot be written (`state_unavailable`).
      content:
        application/problem+json:
          schema: { $ref: "#/components/schemas/Problem" }

  schemas:
    Id: { type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$" }
    Name: { type: string, pattern: "^[A-Za-z][A-Za-z0-9_-]{0,63}$" }
    Hash: { type: string, pattern: "^[0-9a-f]{16}$" }
    Mode: { type: string, enum: [enforce, learn, observe] }
    Count: { type: integer, minimum: 0 }
    Words:
      description: A list, or a lone value for a list of one.
      type: [array, string]
      items: { type: string }
    Labels:
      type: object
      maxProperties: 32
      propertyNames: { $ref: "#/components/schemas/Name" }
      additionalProperties: { type: string, maxLength: 256 }
    Context:
      description: Up to 4096 bytes in all. An empty object clears it.
      type: object
      maxProperties: 32
      propertyNames: { $ref: "#/components/schemas/Name" }
      additionalProperties: { type: string }
      examples: [{ tool_call: call_17 }]
    Variables: { type: object, additionalProperties: { type: string } }
    Vlan:
      description: The 802.1Q tag of the sandbox's frames on its port.
      type: [integer, "null"]
      minimum: 1
      maximum: 4094
    Inbound:
      description: Who may open which TCP ports on the guest, in up to 64 pairs; see wire.md.
      type: array
      items:
        type: object
        required: [from, ports]
        additionalProperties: false
        properties:
          from:
            description: '"host", or an IPv4 address or range that arrives on `bridge.uplink`.'
            type: string
          ports: { type: array, minItems: 1, items: { type: integer, minimum: 1, maximum: 65535 } }
      examples:
        - [{ from: host, ports: [22] }, { from: 198.51.100.0/24, ports: [22, 8000] }]

    Definition:
      description: null is the same as absent.
      type: object
      required: [policy]
      additionalProperties: false
      properties:
        id: { type: [string, "null"], description: Must equal the one in the path. }
        port: { type: [string, "null"], description: Without one the sandbox is parked. }
        mac: { type: [string, "null"], description: Required with a port. }
        address: { type: [string, "null"], description: IPv4. Required with a port. }
        vlan: { $ref: "#/components/schemas/Vlan" }
        shared_port:
          description: Others that say so may have the same port, and are told apart by address.
          type: [boolean, "null"]
        inbound: { oneOf: [{ $ref: "#/components/schemas/Inbound" }, { type: "null" }] }
        labels: { oneOf: [{ $ref: "#/components/schemas/Labels" }, { type: "null" }] }
        ttl: { type: [string, "null"], description: 'Such as "90s" or "1h". It is then deleted.' }
        policy:
          description: The name of a policy of the file, or an inline one.
          oneOf: [{ $ref: "#/components/schemas/Name" }, { $ref: "#/components/schemas/Policy" }]
      examples:
        - { port: tap7, mac: "02:00:00:00:00:17", address: 192.0.2.17, policy: coding, ttl: 1h }

    Policy:
      description: >-
        The keys of a policy in the file, but for `networks`; see configuration.md. As there, a lone
        value is accepted for any list.
      type: object
      additionalProperties: false
      properties:
        allow: { type: array, items: { $ref: "#/components/schemas/Allow" } }
        deny: { type: array, items: { $ref: "#/components/schemas/Deny" } }
        credentials: { type: array, items: { $ref: "#/components/schemas/Credential" } }
        use: { type: array, items: { $ref: "#/components/schemas/Use" } }
        strip: { $ref: "#/components/schemas/Words" }
        env: { $ref: "#/components/schemas/Variables" }
        explain_denials: { type: boolean }
        mode: { $ref: "#/components/schemas/Mode" }
        limits:
          type: object
          additionalProperties: false
          properties:
            connections: { type: integer, minimum: 1, maximum: 1000000 }
            requests_per_second: { type: integer, minimum: 1, maximum: 1000000 }
            bytes_up: { type: string, examples: [10GiB] }
    Allow:
      description: A host, or a rule.
      type: [string, object]
      required: [host]
      additionalProperties: false
      properties:
        host: { type: string }
        methods: { $ref: "#/components/schemas/Words" }
        paths: { $ref: "#/components/schemas/Words" }
        websocket: { type: boolean }
        guest_credentials: { type: boolean }
        narrow_to: { $ref: "#/components/schemas/Name" }
    Deny:
      description: A host, or a rule.
      type: [string, object]
      required: [host]
      additionalProperties: false
      properties:
        host: { type: string }
        methods: { $ref: "#/components/schemas/Words" }
        paths: { $ref: "#/components/schemas/Words" }
    Credential:
      type: object
      description: It needs `secret`, `certificate` or both.
      required: [host]
      additionalProperties: false
      properties:
        host: { type: string, description: One of the secret's `hosts`. }
        secret: { $ref: "#/components/schemas/Name" }
        header: { type: string }
        prefix: { type: string }
        basic: { type: string }
        query: { type: string }
        certificate: { $ref: "#/components/schemas/Name" }
        mask: { type: boolean, default: true }
        sigv4:
          type: [boolean, object]
          additionalProperties: false
          properties:
            service: { type: string }
            region: { type: string }
        repositories: { $ref: "#/components/schemas/Words" }
        permissions:
          type: object
          additionalProperties: { type: string, enum: [read, write, admin] }
        methods: { $ref: "#/components/schemas/Words" }
        paths: { $ref: "#/components/schemas/Words" }
        env: { $ref: "#/components/schemas/Words" }
        placeholder: { type: string }
    Use:
      description: A preset's name, or the name with its parameters; see presets.md.
      type: [string, object]
      required: [preset]
      properties:
        preset: { type: string }
      additionalProperties: { type: [string, array, boolean] }

    Standing:
      description: What every view of a sandbox has.
      type: object
      required:
        [id, source, port, mac, address, vlan, shared_port, inbound, attached, labels, context,
         policy_hash, mode, narrowed_from, ttl, expires, problem, usage]
      properties:
        id: { $ref: "#/components/schemas/Id" }
        source: { type: string, enum: [file, api, fleet] }
        port: { type: [string, "null"] }
        mac: { type: [string, "null"] }
        address: { type: [string, "null"] }
        vlan: { $ref: "#/components/schemas/Vlan" }
        shared_port: { type: boolean }
        inbound: { $ref: "#/components/schemas/Inbound" }
        attached: { type: boolean, description: Whether its port exists and is on the bridge. }
        labels: { $ref: "#/components/schemas/Labels" }
        context: { $ref: "#/components/schemas/Context" }
        policy_hash: { $ref: "#/components/schemas/Hash" }
        mode: { $ref: "#/components/schemas/Mode" }
        narrowed_from:
          description: The policy that it had before `narrow_to`, or "(inline)".
          type: [string, "null"]
        ttl: { type: [string, "null"] }
        expires: { type: [string, "null"], format: date-time }
        problem:
          description: Why it is suspended, and passes nothing.
          type: [string, "null"]
        usage:
          type: object
          required: [connections, bytes_up, memory]
          additionalProperties: false
          properties:
            connections: { $ref: "#/components/schemas/Count" }
            bytes_up: { $ref: "#/components/schemas/Count" }
            memory: { $ref: "#/components/schemas/Count" }
    Summary:
      type: object
      allOf: [{ $ref: "#/components/schemas/Standing" }]
      required: [policy]
      unevaluatedProperties: false
      properties:
        policy: { type: string, description: 'The name in force, "(inline)" or "(closed)".' }
    Sandbox:
      type: object
      allOf: [{ $ref: "#/components/schemas/Standing" }]
      required: [policy, ca_pem, env]
      unevaluatedProperties: false
      properties:
        policy:
          description: The one in force, by its name or as given inline; "(closed)" if suspended.
          oneOf: [{ type: string }, { $ref: "#/components/schemas/Policy" }]
        ca_pem: { type: string, description: The certificate that the guest must trust. }
        env: { $ref: "#/components/schemas/Variables" }

    Status:
      type: object
      required:
        [serving, version, pid, relay_pid, workers, audit_available, revoked_secrets,
         unavailable_secrets, sandboxes]
      additionalProperties: false
      properties:
        serving: { type: boolean }
        version: { type: string }
        pid: { type: integer }
        relay_pid: { type: [integer, "null"] }
        workers: { type: integer }
        audit_available: { type: boolean }
        revoked_secrets: { type: array, items: { $ref: "#/components/schemas/Name" } }
        unavailable_secrets: { type: array, items: { $ref: "#/components/schemas/Name" } }
        sandboxes:
          description: The file's in its order, and then the others by id.
          type: array
          items: { $ref: "#/components/schemas/Summary" }
        fleet:
          description: Present if the gateway follows a fleet. See fleet.md.
          type: object
          required: [name, open, revision, etcd, trouble, problem_count, problems]
          additionalProperties: false
          properties:
            name: { type: string }
            open: { type: boolean, description: False before etcd is first read and after the grace time. }
            revision: { type: integer, description: The one that is enforced; at first 0. }
            etcd: { type: [string, "null"], description: The member that it is connected to. }
            trouble: { type: [string, "null"], description: Why etcd was last lost. }
            problem_count: { type: integer }
            problems:
              description: The latest 16 entries that open nothing.
              type: array
              items:
                type: object
                required: [detail, revision]
                additionalProperties: false
                properties:
                  sandbox: { type: string }
                  uses: { type: string, description: The policy that the sandbox names. }
                  policy: { type: string }
                  detail: { type: string }
                  revision: { type: integer }

    Diff:
      description: See widening.md.
      type: object
      required: [wider, changes]
      additionalProperties: false
      properties:
        wider: { type: boolean }
        changes: { type: array, items: { $ref: "#/components/schemas/Change" } }
        truncated: { type: boolean, description: Present if there may be more changes. }
    Change:
      type: object
      required: [direction, subject, kind, summary]
      additionalProperties: false
      properties:
        direction: { type: string, enum: [wider, narrower] }
        subject: { type: string, examples: [policy coding, sandbox dev1, upstream.networks] }
        kind: { type: string, examples: [host, inbound] }
        summary: { type: string }
        unsure: { type: boolean, description: Present if it is wider only for want of a proof. }
        example:
          description: A request that shows the change.
          type: object
          required: [method, url]
          additionalProperties: false
          properties:
            method: { type: string }
            url: { type: string }

    Problem:
      description: RFC 9457.
      type: object
      required: [title, status, detail]
      additionalProperties: false
      properties:
        title: { type: string }
        status: { type: integer }
        detail: { type: string }
        reason: { type: string, description: A stable code, examples: [widening_refused] }
        field: { type: string, description: The key to blame, examples: ["policy.allow[0].host"] }
        diff: { $ref: "#/components/schemas/Diff" }
        policy_hash: { $ref: "#/components/schemas/Hash" }

    Record:
      description: See audit.md.
      type: object
      required: [time, seq, gateway, event, decision, v]
      additionalProperties: false
      properties:
        time: { type: string, format: date-time }
        seq: { $ref: "#/components/schemas/Count" }
        gateway: { type: string }
        sandbox: { type: string }
        id: { type: string }
        event: { type: string, enum: [request, tls, dns, tcp, packet, admin] }
        decision: { type: string, enum: [allow, deny, error] }
        reason: { type: string }
        open: { type: boolean }
        inbound: { type: boolean }
        action: { type: string }
        caller: { type: string, examples: ["uid:0", "cert:orchestrator", signal, ttl, policy, fleet] }
        widened: { type: boolean }
        would_deny: { type: string }
        protocol: { type: string }
        mac: { type: string }
        source: { type: string }
        destination: { type: string }
        scheme: { type: string }
        host: { type: string }
        port: { type: integer }
        qtype: { type: string }
        method: { type: string }
        path: { type: string }
        websocket: { type: boolean }
        status: { type: integer }
        secret: { type: string }
        certificate: { type: string }
        masked: { $ref: "#/components/schemas/Count" }
        upstream: { type: string }
        bytes_up: { $ref: "#/components/schemas/Count" }
        bytes_down: { $ref: "#/components/schemas/Count" }
        duration_ms: { $ref: "#/components/schemas/Count" }
        count: { $ref: "#/components/schemas/Count" }
        guest_traceparent: { type: string }
        detail: { type: string }
        policy_hash: { $ref: "#/components/schemas/Hash" }
        policy: { type: string }
        mode: { $ref: "#/components/schemas/Mode" }
        context: { $ref: "#/components/schemas/Context" }
        labels: { $ref: "#/components/schemas/Labels" }
        v: { type: integer }
