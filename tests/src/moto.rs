//! moto, as an AWS that we did not write.

use approver_aws::Account;
use aws_sdk_autoscaling::types::LaunchTemplateSpecification;
use aws_sdk_ec2::types::{Filter, InstanceType, RequestLaunchTemplateData};

use crate::aws::Instance;
use crate::{Process, eventually, free_port, sdk_config, tool};

/// A moto server.
pub struct Moto {
    /// Its endpoint.
    pub url: String,
    _process: Process,
}

impl Moto {
    /// Starts it, and waits until it listens.
    pub async fn start() -> Self {
        let port = free_port();
        let mut command = tool("moto_server");
        let process = Process::spawn(
            command.args(["-H", "127.0.0.1", "-p", &port.to_string()]).env("AWS_EC2_METADATA_DISABLED", "true"),
        );
        eventually("moto", async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.ok()).await;
        Self { url: format!("http://127.0.0.1:{port}"), _process: process }
    }

    /// Creates an Auto Scaling group, and returns the ids, names and addresses of its instances.
    pub async fn launch_group(&self, name: &str, size: i32) -> Vec<Instance> {
        self.launch_group_in(&Account::default(), name, size).await
    }

    /// The same in any account.
    pub async fn launch_group_in(&self, account: &Account, name: &str, size: i32) -> Vec<Instance> {
        let config = account.sdk_config(&sdk_config(&self.url).await);
        let (ec2, autoscaling) = (aws_sdk_ec2::Client::new(&config), aws_sdk_autoscaling::Client::new(&config));
        let data =
            RequestLaunchTemplateData::builder().image_id("ami-12c6146b").instance_type(InstanceType::M5Large).build();
        ec2.create_launch_template().launch_template_name(name).launch_template_data(data).send().await.unwrap();
        let template = LaunchTemplateSpecification::builder().launch_template_name(name).version("1").build();
        let group = autoscaling.create_auto_scaling_group().auto_scaling_group_name(name).launch_template(template);
        group.min_size(size).max_size(size).availability_zones("us-east-1a").send().await.unwrap();

        let members = Filter::builder().name("tag:aws:autoscaling:groupName").values(name).build();
        let found = ec2.describe_instances().filters(members).send().await.unwrap();
        let instances = found.reservations().iter().flat_map(|reservation| reservation.instances());
        instances
            .map(|instance| Instance {
                id: instance.instance_id.clone().unwrap(),
                name: instance.private_dns_name.clone().unwrap(),
                ip: instance.private_ip_address.clone().unwrap(),
                ..Instance::worker(0)
            })
            .collect()
    }

    /// Terminates an instance of `group`, which does not replace it.
    pub async fn terminate(&self, group: &str, old: &Instance) {
        let autoscaling = aws_sdk_autoscaling::Client::new(&sdk_config(&self.url).await);
        let limits = autoscaling.update_auto_scaling_group().auto_scaling_group_name(group).min_size(0);
        limits.send().await.unwrap();
        let terminate = autoscaling.terminate_instance_in_auto_scaling_group().instance_id(&old.id);
        terminate.should_decrement_desired_capacity(true).send().await.unwrap();
    }

    /// The same, and puts one with the same address in its place.
    pub async fn replace(&self, group: &str, old: &Instance) -> Instance {
        self.terminate(group, old).await;
        let config = sdk_config(&self.url).await;
        let (ec2, autoscaling) = (aws_sdk_ec2::Client::new(&config), aws_sdk_autoscaling::Client::new(&config));
        let run = ec2.run_instances().image_id("ami-12c6146b").min_count(1).max_count(1).private_ip_address(&old.ip);
        let id = run.send().await.unwrap().instances()[0].instance_id.clone().unwrap();
        autoscaling.attach_instances().auto_scaling_group_name(group).instance_ids(&id).send().await.unwrap();
        Instance { id, ..old.clone() }
    }
}
