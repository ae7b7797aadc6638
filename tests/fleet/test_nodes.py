"""Three nodes: reaching a sandbox on another, placing, draining, health, and leases."""

import base64
import http.client
import json
import os
import shutil
import signal
import ssl
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

from fleet.recorder import NETWORK, Recorder
from fleet.world import CATALOG, PORT, SMALL, STORE, World, eventually, long_only, now

# isort: split
import libspace

PATIENCE_S = 60
UNKNOWN = "nd-" + "0" * 20
SERVER = """
import socket
with socket.create_server(("127.0.0.1", 8000)) as server:
    print("up", flush=True)
    while peer := server.accept()[0]:
        with peer, peer.makefile("rb") as lines:
            peer.sendall(lines.readline().upper())
"""


def setUpModule():
    global world, a, b, c
    world = World(has_clocks=True)
    unittest.addModuleCleanup(world.close)
    a, b, c = world.nodes


def listed(node):
    others = [each for each in world.nodes if each.init]
    return next((n for n in others[0].manager.fleet.nodes() if n["id"] == node.id), None)


def get(node, path="/health"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = http.client.HTTPSConnection(node.host, PORT, timeout=PATIENCE_S, context=context)
    connection.request("GET", path)
    with connection.getresponse() as response:
        return response.status, json.load(response)


def token_part(token, index):
    return json.loads(base64.urlsafe_b64decode(token.split(".")[index] + "=="))


class Case(unittest.TestCase):
    """Each test finds three empty nodes serving."""

    def setUp(self):
        self.addCleanup(self.restore)

    def restore(self):
        for node in world.nodes:
            if not node.init:
                node.boot()
            if not node.listener:
                node.serve()
            node.manager.fleet.admit()
        for about in a.manager.list():
            a.open(about["id"]).kill()
        eventually(lambda: all(listed(n)["state"] == "serving" for n in world.nodes), "the nodes")

    def shrink(self, node, memory_mib):
        node.serve(memory_mib)
        self.addCleanup(node.stop_serving)

    def assert_on(self, box, node):
        """A container's mounts tell, whatever the catalog may say."""
        mounts = box.commands.run("cat /proc/self/mountinfo").stdout
        self.assertIn(f"/node-{node.name}/libexec/", mounts)
        self.assertEqual(box.get_info()["node"], node.id)

    def events(self, box, type):
        return a.manager.audit.read(sandbox_id=box.id, type=type).events


class Reach(Case):
    def test_commands_and_files(self):
        box = a.create(b)
        self.assert_on(box, b)
        self.assertEqual(box.get_info()["address"], b.address)
        data = os.urandom(3 << 20)
        result = box.commands.run("tee copy; echo oh >&2; exit 3", stdin=data)
        self.assertEqual((result.exit_code, result.stderr), (3, "oh\n"))
        self.assertTrue(result.stdout_bytes == data)
        other = c.open(box.id)
        self.assertTrue(other.files.read("copy", format="bytes") == data)
        other.files.write("note", "from c")
        self.assertEqual(b.space("exec", box.id, "--", "cat", "note"), "from c")
        self.assertRaises(libspace.NotFoundError, other.files.read, "none")

    def test_a_terminal_and_a_watch(self):
        box = a.create(b)
        watch, terminal = c.open(box.id).files.watch_dir(), box.pty.create(["sh"])
        terminal.resize(31, 97)
        terminal.send_stdin("stty size; mkdir made; exit 4\n")
        result = terminal.wait(PATIENCE_S)
        self.assertEqual(result.exit_code, 4)
        self.assertIn("31 97\r\n", result.stdout)
        event = watch.next(PATIENCE_S)
        self.assertEqual((event.type, event.path), ("created", "made"))

    def test_ports(self):
        box = a.create(b)
        self.assertRaises(libspace.RefusedError, box.ports.connect, 8000)
        box.commands.start(["python3", "-Sc", SERVER]).read(PATIENCE_S)
        forwarded = "127.0.0.1", box.ports.forward(8000).port
        for peer in box.ports.connect(8000), a.python.module("socket").create_connection(forwarded):
            peer.sendall(b"hello\n")
            self.assertEqual(peer.makefile("rb").read(), b"HELLO\n")

    def test_a_token_and_an_address_give_the_scope_and_no_more(self):
        box = a.create(b)
        box.files.write("note", "text")
        token = a.space("token", "issue", box.id, "--scope", "files.read")
        with world.partition(c, CATALOG, STORE):
            guest = c.connect(token, b.address)
            self.assertEqual(guest.files.read("note"), "text")
            self.assertRaises(libspace.ScopeError, guest.files.write, "note", "other")
            self.assertRaises(libspace.ScopeError, guest.commands.run, "true")
            self.assertRaises(libspace.ScopeError, guest.pause)
            self.assertRaises(libspace.ScopeError, guest.kill)
        self.assertEqual(box.files.read("note"), "text")
        a.manager.revoke(box.grants()[0]["id"])
        self.assertRaises(libspace.RevokedError, guest.files.read, "note")

    def test_the_command_needs_no_home_with_a_token(self):
        box = a.create(b)
        token = a.space("token", "issue", box.id, "--scope", "exec")
        words = "exec", "--token", token, "--address", b.address, box.id, "--", "echo", "hi"
        done = c.run("env", "-u", "SPACE_KEY_FILE", "SPACE_HOME=none", "space", *words)
        self.assertEqual((done.stdout, done.stderr), ("hi\n", ""))
        self.assertFalse((c.folder / "none").exists())

    def test_a_wrong_pin_is_refused_before_the_token_is_sent(self):
        box = a.create(b)
        wrong = f"{b.address.rpartition('/')[0]}/{a.address.rpartition('/')[2]}"
        with self.assertRaisesRegex(libspace.BadSignatureError, "is not the node"):
            c.connect(box.token(), wrong).commands.run("touch ran")
        self.assertFalse(box.files.exists("ran"))

    def test_a_token_is_no_use_on_another_node(self):
        box = a.create(b)
        self.assertRaises(libspace.StaleError, c.connect(box.token(), a.address).commands.run, ":")

    def test_each_node_signs_with_a_key_of_its_own(self):
        box = a.create(b)
        tokens = [node.open(box.id).token() for node in world.nodes]
        self.assertEqual(len({token_part(token, 0)["kid"] for token in tokens}), 3)
        verifier = libspace.Verifier(c.manager.jwks())
        for token in tokens:
            verifier.check(token, sandbox=box.id, node=b.id)
            self.assertEqual(c.connect(token, b.address).commands.run("echo hi").stdout, "hi\n")

    def test_destroying_one_that_has_a_snapshot_needs_no_fence(self):
        box = a.create(b)
        box.snapshot()
        box.kill()
        self.assertEqual(len(self.events(box, "sandbox.destroy")), 1)

    def test_a_route_is_cached(self):
        box = a.create(b)
        box.commands.run("true")
        with world.partition(a, CATALOG):
            self.assertEqual(box.commands.run("echo hi").stdout, "hi\n")

    def test_a_stale_route_is_refused_and_the_request_is_retried_once(self):
        box = a.create(b)
        box.commands.run("true")
        old = a.connect(box.token(), b.address)
        for node in c, b:  # and back, so that the old route leads to a worker again
            c.open(box.id).move(node.id)
        box.commands.run("echo once >>log")
        self.assertEqual(box.files.read("log"), "once\n")
        [refusal] = self.events(box, "identity.check")
        self.assertEqual(
            (refusal["outcome"], refusal["detail"]["action"]), ("refused", "command.run")
        )
        outcomes = [event["outcome"] for event in self.events(box, "command.run")]
        self.assertEqual(outcomes, ["allowed", "done"] * 2)
        self.assertRaises(libspace.StaleError, old.commands.run, "true")
        c.open(box.id).move(c.id)
        self.assert_on(box, c)

    def test_an_ephemeral_sandbox_dies_with_its_creator_on_another_node(self):
        creator = a.program()
        box = creator.libspace.Sandbox.create(**SMALL, ephemeral=True, node=b.id)
        self.assert_on(box, b)
        self.assertRaises(libspace.NotSupportedError, box.move)
        os.kill(creator.pid, signal.SIGKILL)
        eventually(lambda: not c.manager.list(), "the sandbox to go")
        eventually(lambda: b.run("pgrep", "space-worker").returncode == 1, "its worker to end")


class Placement(Case):
    def test_the_node_with_most_free_memory_is_chosen_until_all_are_full(self):
        for node, memory_mib in (a, 300), (b, 800), (c, 600):
            self.shrink(node, memory_mib)
        for node in b, c, b, c, a, b:
            self.assert_on(box := a.create(), node)
        figures = [(n["sandboxes"], n["used_mib"], n["memory_mib"]) for n in map(listed, (a, b, c))]
        self.assertEqual(figures, [(1, 256, 300), (3, 768, 800), (2, 512, 600)])
        self.assertRaises(libspace.BusyError, a.create)
        self.assertRaises(libspace.BusyError, c.create, a)
        execution = box.get_info()["execution"]
        self.assertRaises(libspace.BusyError, box.move, a.id)
        self.assertEqual(box.get_info()["execution"], execution)
        box.pause()
        self.assert_on(a.create(), b)
        self.assertRaises(libspace.BusyError, box.resume)

    def test_creators_who_race_do_not_overfill_a_node(self):
        self.shrink(b, 600)
        with ThreadPoolExecutor(6) as pool:
            tries = [pool.submit(node.create, b) for node in world.nodes * 2]
        outcomes = sorted(type(each.exception()).__name__ for each in tries)
        self.assertEqual(outcomes, ["BusyError"] * 4 + ["NoneType"] * 2)

    def test_an_unknown_node(self):
        self.assertRaises(libspace.NotFoundError, a.create, node=UNKNOWN)
        self.assertRaises(libspace.NotFoundError, a.create(a).move, UNKNOWN)
        self.assertRaises(libspace.NotFoundError, a.manager.fleet.drain, UNKNOWN)

    @long_only
    def test_a_vm_goes_only_where_its_engine_and_its_processor_are(self):
        """b has no QEMU, and c has one of another version."""
        for profile in c.cache.glob("profiles/*/profile.json"):
            self.addCleanup(profile.write_text, text := profile.read_text())
            profile.write_text(text.replace("emulator version ", "emulator version 9"))
        self.shrink(a, 1024)
        self.shrink(c, 512)
        b.env["SPACE_QEMU"] = "/none"
        self.shrink(b, 8192)
        del b.env["SPACE_QEMU"]
        self.assertEqual([engine["name"] for engine in listed(b)["engines"]], ["container"])
        self.assertRaises(libspace.NotSupportedError, a.create, b, engine="qemu")
        box = c.create(engine="qemu")
        before = box.get_info()
        self.assertEqual(before["node"], a.id)
        self.assertRaises(libspace.IncompatibleError, box.move, c.id)
        self.assertRaises(libspace.IncompatibleError, box.move)
        self.assertEqual(box.get_info()["execution"], before["execution"])

    @long_only
    def test_a_vmm_that_is_installed_later_is_noticed(self):
        b.env["SPACE_QEMU"] = str(qemu := b.cache / "qemu")
        self.shrink(b, 8192)
        del b.env["SPACE_QEMU"]
        self.assertEqual([engine["name"] for engine in listed(b)["engines"]], ["container"])
        qemu.symlink_to(shutil.which("qemu-system-x86_64"))
        self.addCleanup(qemu.unlink)
        eventually(lambda: listed(b)["engines"][0]["name"] == "qemu", "the new engine")

    def test_drain_and_admit(self):
        self.shrink(a, 300)
        self.shrink(c, 300)
        small, large = a.create(b), a.create(b, memory_mib=512)
        ephemeral = a.create(b, ephemeral=True)
        for box in small, large:
            box.files.write("note", "kept")
        done = c.run("space", "fleet", "drain", b.id, "--json")
        report = json.loads(done.stdout)
        self.assertEqual((report["moved"], report["paused"]), ([small.id], [large.id]))
        self.assertEqual([left["id"] for left in report["left"]], [ephemeral.id])
        self.assertEqual((listed(b)["state"], listed(b)["sandboxes"]), ("draining", 1))
        self.assertRaises(libspace.BusyError, a.create, b)
        self.assertRaises(libspace.BusyError, large.resume)
        c.space("fleet", "admit", b.id)
        self.assert_on(large, b)
        self.assertEqual([box.files.read("note") for box in (small, large)], ["kept"] * 2)

    def test_a_forgotten_node_signs_nothing(self):
        box = a.create(b)
        holder = a.connect(c.open(box.id).token(), b.address)
        holder.commands.run("true")
        self.assertRaises(libspace.BusyError, a.manager.fleet.forget, c.id)
        c.stop_serving()
        self.assertEqual(listed(c)["state"], "stopped")
        c.kill()
        a.space("fleet", "forget", c.id)
        self.assertIsNone(listed(c))
        self.assertRaises(libspace.BadSignatureError, holder.commands.run, "true")

    def test_sandboxes_outlive_their_listener(self):
        box = a.create(b)
        execution = box.get_info()["execution"]
        b.stop_serving()
        self.assertRaises(libspace.BusyError, a.manager.fleet.forget, b.id)
        self.assert_on(b.open(box.id), b)
        b.serve()
        self.assert_on(box, b)
        self.assertEqual(box.get_info()["execution"], execution)


class Health(Case):
    def checks(self, node):
        return {check["name"]: check["status"] for check in node.manager.fleet.health()["checks"]}

    def assert_fails(self, node, name):
        eventually(lambda: get(node)[1][name] is False, f"the check '{name}' to fail")
        self.assertEqual(get(node)[0], 503)
        eventually(lambda: self.checks(node)[name] == "failed", "the library to agree")

    def test_a_sound_node(self):
        names = "catalog", "store", "clock", "listener"
        self.assertEqual(self.checks(b), dict.fromkeys(names, "ok"))
        self.assertTrue(json.loads(b.space("fleet", "health", "--json"))["ok"])
        status, body = get(b)
        self.assertEqual((status, body["ok"], get(b, "/other")[0]), (200, True, 404))

    def test_the_catalog_is_down_for_longer_than_a_lease_and_nothing_is_lost(self):
        box = a.create(b)
        box.snapshot()
        execution = box.get_info()["execution"]
        world.postgres.stop()
        try:
            self.assert_fails(b, "catalog")
            self.assertNotEqual(b.run("space", "fleet", "health").returncode, 0)
        finally:
            world.postgres.start()
        self.assert_on(box, b)
        self.assertEqual(box.get_info()["execution"], execution)
        eventually(lambda: get(b)[0] == 200, "health")

    @long_only
    def test_the_store_is_down(self):
        world.s3.stop()
        self.addCleanup(world.s3.start)
        self.assert_fails(b, "store")

    @long_only
    def test_a_node_with_a_wrong_clock_takes_nothing(self):
        self.shrink(a, 300)
        self.shrink(c, 600)
        mortal = a.create(b, lifetime=300, idle_pause=4)
        b.skew(600)
        self.addCleanup(b.skew, 0)
        self.assert_fails(b, "clock")
        eventually(lambda: listed(b)["state"] == "unhealthy", "the list to say so")
        self.assert_on(a.create(), c)
        eventually(lambda: mortal.get_info()["state"] == "paused", "a pause, and not its end")


class Leases(Case):
    def saved(self, client, node, **options):
        box = client.create(node, **options)
        box.files.write("note", "saved")
        box.snapshot()
        box.files.write("note", "later")
        return box

    def await_resumption(self, box, node):
        """With no request, and no look at the sandbox, to prompt it."""
        query = f"SELECT 1 FROM sandboxes WHERE id = '{box}' AND state = 'running'"
        eventually(lambda: time.sleep(0.2) or world.sql(f"{query} AND node <> '{node.id}'"), box)

    def test_a_dead_nodes_sandboxes(self):
        box, unsaved, ephemeral = self.saved(a, b), a.create(b), a.create(b, ephemeral=True)
        bystander, issuer = c.open(box.id), c.open(box.id)
        bystander.commands.run("true")
        process = box.commands.start("echo up; sleep 600")
        process.read(PATIENCE_S)
        b.kill()
        self.await_resumption(box.id, b)

        for handle in c.open(box.id), box, bystander:
            with self.assertRaisesRegex(libspace.HistoryChangedError, "later work was lost"):
                handle.commands.run("touch ran")
            self.assertEqual(handle.commands.run("ls; cat note").stdout, "note\nsaved")
        self.assertRaises(libspace.HistoryChangedError, issuer.token)
        self.assertTrue(issuer.token())
        self.assertEqual(a.open(box.id).files.read("note"), "saved")
        self.assertEqual(box.get_info()["recoveries"], 1)
        self.assertRaises(libspace.OutcomeUnknownError, process.wait, PATIENCE_S)
        self.assertRaisesRegex(libspace.SandboxLostError, b.id, unsaved.commands.run, "true")
        self.assertRaises(libspace.SandboxNotFoundError, ephemeral.commands.run, "true")
        self.assertEqual(listed(b)["state"], "silent")

    @long_only
    def test_a_worker_that_waits_long_for_its_vmm_keeps_its_lease(self):
        box = a.create(b, engine="qemu", network=None)
        before = box.get_info()
        b.signal(before["vmm_pid"], signal.SIGSTOP)
        with ThreadPoolExecutor() as threads:
            saving = threads.submit(box.snapshot)
            time.sleep(12 + 2 * world.lease_s)
            b.signal(before["vmm_pid"], signal.SIGCONT)
            saving.result()
        self.assertEqual(box.get_info()["execution"], before["execution"])

    @long_only
    def test_a_start_on_a_node_that_has_stopped_does_not_wait_for_ever(self):
        (b.libexec / "space-worker").write_text("#!/bin/sh\nsleep 100 &\n")
        self.addCleanup(b.install)
        self.addCleanup(b.kill, silently=False)
        with ThreadPoolExecutor() as threads:
            creating = threads.submit(a.create, b)
            eventually(lambda: b.run("pgrep", "sleep").returncode == 0, "the job to arrive")
            b.signal(int(b.run("pgrep", "--oldest", "space-node").stdout), signal.SIGSTOP)
            self.assertRaisesRegex(
                libspace.OutcomeUnknownError, "stopped answering", creating.result
            )

    @long_only
    def test_a_charged_sandbox_outlasts_its_paid_time_while_the_catalog_is_away(self):
        a.manager.policy.set({"credits": {"allocation": 1000, "per_minute": 1}})
        self.addCleanup(a.manager.policy.set, {})
        box = a.create(b)
        execution = box.get_info()["execution"]
        world.postgres.stop()
        time.sleep(22)
        world.postgres.start()
        self.assert_on(box, b)
        self.assertEqual(box.get_info()["execution"], execution)

    @long_only
    def test_a_lost_sandboxs_disk_is_there_when_its_node_returns(self):
        box = a.create(b)
        box.commands.run("echo only here >note; sync")
        b.kill()
        eventually(lambda: box.get_info()["state"] == "lost", "the loss")
        b.boot()
        b.serve()
        box.resume(disk_only=True)
        self.assertEqual(box.files.read("note"), "only here\n")

    @long_only
    def test_a_worker_that_is_cut_off_falls_silent_before_another_starts(self):
        recorder, over = Recorder(world), threading.Event()
        self.addCleanup(recorder.close)
        box = self.saved(b, b, network=NETWORK)
        id, holder = box.id, c.connect(box.token(), b.address)
        self.assertTrue(recorder.run(holder, id, "c").answer)
        follower = threading.Thread(target=recorder.follow, args=[holder, over])
        follower.start()
        self.addCleanup(follower.join)
        self.addCleanup(over.set)
        signs = recorder.history.signs
        eventually(lambda: {s.way for s in signs if not s.tag} == {"egress", "stream"}, "signs")
        left = f"SELECT lease_ms - clock_ms() FROM sandboxes WHERE id = '{id}'"
        eventually(lambda: int(world.sql(left)[0][0]) <= world.lease_s * 1000, "an ordinary lease")

        with world.partition(b, CATALOG):
            cut = now()
            self.await_resumption(id, b)
            self.assertTrue(recorder.run(holder, id, "c").error)
        time.sleep(1)
        begun = min(change.at for change in recorder.history.changes if change.node != "b")
        self.assertLess(max(sign.at for sign in signs), min(begun, cut + world.lease_s))
        self.assertGreater(max(sign.at for sign in signs if sign.way == "egress"), cut - 1)
        eventually(lambda: b.run("pgrep", "space-worker").returncode == 1, "its worker to end")
        eventually(lambda: not list(b.home.glob(f"sandboxes/{id}/disk")), "its disk to go")
