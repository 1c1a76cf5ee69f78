//! Queues of a real target that hosts with right and wrong keys connect, while keys rotate.
//!
//! Nothing but authentication succeeds on a queue until it has answered a challenge of its own with
//! the key that was in force. An answer that is replayed or changed never counts.

use std::time::Duration;

use nvme_proto::Opcode;
use nvmeof_fabrics::auth::message::{Body, Message};
use nvmeof_fabrics::auth::{
    Credentials, DhGroup, Hash, HostSettings, HostTransaction, MAX_MESSAGE_SIZE,
};
use nvmeof_fabrics::{Authentication, ConnectResponse, FabricsCommand};
use nvmeof_target::Config;
use nvmeof_target::security::HostConfig;
use nvmeof_transport::memory::MemoryFabric;

use super::{WITH_DH, entropy, group};
use crate::input::{Input, Script, overwrite};
use crate::rig::command::Command;
use crate::rig::keys::dhchap_key;
use crate::rig::ledger::Answer;
use crate::rig::queue::{Queue, collect};
use crate::rig::samples::*;
use crate::rig::{HOSTS, LOOP, PATIENCE, Rig, SUBSYSTEM, nqn};

const CONTROLLER_KEY: u8 = 9;
const QUEUES: usize = 3;
/// Where a Reply has its response.
const RESPONSE: std::ops::Range<usize> = 16..48;

#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// Opens a queue and sends its Connect.
    Connect,
    /// Starts a transaction with some key.
    Begin,
    /// Sends the transaction's next message, perhaps changed.
    Speak,
    Listen,
    /// Sends the last Reply of any queue again.
    Replay,
    /// Sends any command, and does not wait for it.
    Send,
    Wait,
    Rotate,
}

use Step::*;
const STEPS: &[Step] = &[Connect, Begin, Speak, Listen, Replay, Send, Wait, Rotate];

/// Who a queue says that it is, and how far it has come.
#[derive(Default)]
struct Claim {
    host: usize,
    subsystem: &'static str,
    /// The transaction, and its key.
    transaction: Option<(HostTransaction, u8)>,
    has_proved: bool,
}

struct Run {
    fabric: MemoryFabric,
    rig: Rig,
    queues: [Queue; QUEUES],
    claims: [Claim; QUEUES],
    /// The number of each host's key.
    keys: [u8; 2],
    terms: (Hash, DhGroup),
    last_reply: Vec<u8>,
    has_run_a_command: bool,
}

fn set_keys(config: &mut Config, keys: [u8; 2], (hash, group): (Hash, DhGroup)) {
    let host = |(name, key)| {
        let mut host = HostConfig::new(nqn(name));
        host.dhchap_key = Some(dhchap_key(key));
        host.dhchap_ctrl_key = Some(dhchap_key(CONTROLLER_KEY));
        (host.dhchap_hash, host.dhchap_group) = (hash, group);
        host
    };
    config.hosts = HOSTS.into_iter().zip(keys).map(host).collect();
}

pub(super) async fn run(mut input: Input<'_>) -> bool {
    let fabric = MemoryFabric::with_seed(input.byte().into());
    let (keys, terms) = ([0, 1], (input.choice(Hash::ALL), group(input.byte())));
    let rig = Rig::start(fabric.clone(), LOOP, |config| set_keys(config, keys, terms)).await;
    let (queues, claims, last_reply) = Default::default();
    let mut run =
        Run { fabric, rig, queues, claims, keys, terms, last_reply, has_run_a_command: false };
    while let Some(step) = input.step(STEPS) {
        let index = input.below(QUEUES);
        match step {
            Connect => run.connect(index, &mut input).await,
            Begin => run.begin(index, input.byte() % 4, input.flag()),
            Speak => run.speak(index, input.byte().into(), input.chunk()).await,
            Listen => run.listen(index).await,
            Replay => run.send_message(index, run.last_reply.clone()).await,
            Send => _ = run.queues[index].send(input.command(), &mut run.rig.model),
            Wait => run.wait(input.duration()).await,
            Rotate => {
                run.keys[index % 2] = input.byte() % 4;
                set_keys(&mut run.rig.config, run.keys, run.terms);
                run.rig.target.apply(run.rig.config.clone()).await.expect("it is valid");
            }
        }
    }
    run.wait(PATIENCE).await;
    run.queues.iter().for_each(Queue::assert_settled);
    run.wait(Duration::from_secs(30)).await;
    for (queue, claim) in run.queues.iter().zip(&run.claims) {
        assert!(claim.has_proved || !queue.is_open(), "a stalled queue never timed out");
    }
    drop(run.queues);
    run.rig.finish().await;
    run.has_run_a_command
}

fn is_authentication(command: &Command) -> bool {
    command.entry.opcode() == Opcode::FABRICS && matches!(command.entry.fabrics_type(), 5 | 6)
}

impl Run {
    async fn connect(&mut self, index: usize, input: &mut Input<'_>) {
        let (host, subsystem) = (input.below(2), input.choice(&[SUBSYSTEM, DISCOVERY]));
        let id = input.byte() % 3;
        let controller = if id == 0 { DYNAMIC } else { input.byte().into() };
        let mut queue = Queue::open(&self.fabric, &self.rig, id.into()).await;
        let command = connect(host, subsystem, controller, id.into());
        let answer = queue.call(command, &mut self.rig.model).await;
        self.queues[index] = match answer.map(|it| ConnectResponse::parse(&it.completion)) {
            Some(Ok(response)) => {
                assert!(response.authentication.contains(Authentication::REQUIRED));
                queue
            }
            _ => Queue::default(),
        };
        self.claims[index] = Claim { host, subsystem, ..Claim::default() };
    }

    fn begin(&mut self, index: usize, key: u8, is_mutual: bool) {
        if !self.queues[index].is_open() {
            return;
        }
        let claim = &mut self.claims[index];
        let (host, subsystem) = (nqn(HOSTS[claim.host]), nqn(claim.subsystem));
        let mut credentials = Credentials::new(host, subsystem, dhchap_key(key));
        credentials.controller_key = is_mutual.then(|| dhchap_key(CONTROLLER_KEY));
        let mut offer = HostSettings::default();
        offer.groups = vec![self.terms.1];
        claim.transaction = Some((HostTransaction::new(credentials, offer, 7, entropy(1)), key));
    }

    async fn speak(&mut self, index: usize, offset: usize, patch: &[u8]) {
        let claim = &mut self.claims[index];
        let Some((transaction, key)) = &mut claim.transaction else { return };
        let Some(original) = transaction.next_message() else { return };
        let mut message = original.clone();
        overwrite(&mut message, offset, patch);
        if matches!(Message::parse(&original), Ok(Message { body: Body::Reply { .. }, .. })) {
            let is_intact = message[RESPONSE] == original[RESPONSE];
            let is_right = *key == self.keys[claim.host];
            claim.has_proved |= is_intact && is_right;
            // A right answer that has been kept from the target is no replay.
            self.last_reply = if message == original && is_right { original } else { Vec::new() };
        }
        self.send_message(index, message).await;
    }

    async fn send_message(&mut self, index: usize, message: Vec<u8>) {
        let send = FabricsCommand::AuthenticationSend { length: message.len() as u32 };
        self.call(index, Command::from(send.emit()).data(message)).await;
    }

    async fn listen(&mut self, index: usize) {
        let receive = FabricsCommand::AuthenticationReceive { length: MAX_MESSAGE_SIZE as u32 };
        let answer = self.call(index, Command::from(receive.emit()).room(MAX_MESSAGE_SIZE)).await;
        let Some(answer) = answer.filter(Answer::is_success) else { return };
        let message = Message::parse(&answer.data).expect("the target's message is valid");
        let claim = &mut self.claims[index];
        let is_accepted = matches!(message.body, Body::Success1 { .. });
        assert!(claim.has_proved || !is_accepted, "the target accepted a wrong response");
        if let Some((transaction, _)) = &mut claim.transaction {
            transaction.handle_message(&answer.data);
        }
    }

    async fn call(&mut self, index: usize, command: Command) -> Option<Answer> {
        let id = self.queues[index].send(command, &mut self.rig.model)?;
        let answers = self.answers(index, Duration::from_millis(10)).await;
        answers.into_iter().find(|answer| answer.completion.command_id() == id)
    }

    async fn wait(&mut self, time: Duration) {
        tokio::time::sleep(time).await;
        for index in 0..QUEUES {
            self.answers(index, Duration::from_millis(10)).await;
        }
    }

    async fn answers(&mut self, index: usize, time: Duration) -> Vec<Answer> {
        let answers = collect(&mut self.queues[index..=index], &mut self.rig.model, time).await;
        if answers.iter().any(|it| it.is_success() && !is_authentication(&it.command)) {
            assert!(self.claims[index].has_proved, "a command ran before authentication");
            self.has_run_a_command = true;
        }
        answers
    }
}

pub(super) fn seeds(start: &Script) -> Vec<Script> {
    let on = |script: Script, step, queue| script.step(STEPS, step).byte(queue);
    let speak = |script, queue| on(script, Speak, queue).byte(2).chunk(&[0]);
    let send = |script, queue, command: Command| {
        on(on(script, Send, queue).command(&command), Wait, queue).byte(3)
    };
    let challenged = |script, queue, key, mutual| {
        on(speak(on(script, Begin, queue).array(&[key, mutual]), queue), Listen, queue)
    };
    let authenticate = |script, queue, key, mutual| {
        speak(on(speak(challenged(script, queue, key, mutual), queue), Listen, queue), queue)
    };
    let mut seeds = Vec::new();
    for (terms, mutual) in [([0, 0], 0), ([2, 0], 1), ([1, WITH_DH], 1)] {
        let connected = on(start.clone().byte(1).array(&terms), Connect, 0).array(&[0, 0, 0]);
        let early = send(connected, 0, get_property(0));
        let admin = send(authenticate(early, 0, 0, mutual), 0, configure(ENABLE));
        seeds.push(admin.clone());
        if terms[1] == WITH_DH {
            continue;
        }
        let io = send(on(admin.clone(), Connect, 1).array(&[0, 0, 1, 1]), 1, write(1, 0, 1, 1));
        seeds.push(send(authenticate(io.clone(), 1, 0, mutual), 1, read(1, 0, 1)));
        seeds.push(send(authenticate(io.clone(), 1, 1, mutual), 1, read(1, 0, 1)));
        let replayed = on(on(challenged(io, 1, 0, mutual), Replay, 1), Listen, 1);
        seeds.push(send(replayed, 1, read(1, 0, 1)));
        let rotated = on(admin.clone(), Rotate, 0).byte(2);
        seeds.push(send(authenticate(rotated, 0, 2, mutual), 0, identify(1, 0)));
        let discovery = on(admin, Connect, 2).array(&[1, 1, 0]);
        seeds.push(send(authenticate(discovery, 2, 1, mutual), 2, get_property(0)));
    }
    seeds
}
