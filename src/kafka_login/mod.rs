//! Logins to Kafka by a token: OIDC's client credentials, and Amazon MSK's IAM.
//!
//! They are set by the properties that other Kafka clients have for them, and taken out before librdkafka sees those.

mod msk;
mod oidc;

use std::collections::BTreeMap;
use std::sync::Arc;

use deltafan_core::Secret;
use deltafan_kafka::Login;

use self::msk::MskIam;
use self::oidc::Oidc;

/// librdkafka takes either name.
const MECHANISM: [&str; 2] = ["sasl.mechanism", "sasl.mechanisms"];

type Properties = BTreeMap<String, Secret>;

/// A property, and what is wrong with it.
pub type Mistake = (&'static str, String);

/// Takes the login out of the properties, if they have one. It does not touch the network.
pub fn take(properties: &mut Properties, brokers: &[String]) -> Result<Option<Arc<Login>>, Mistake> {
    let is = |name: &str, value: &str| properties.get(name).is_some_and(|it| it.expose().eq_ignore_ascii_case(value));
    let [is_iam, is_bearer] = ["AWS_MSK_IAM", "OAUTHBEARER"].map(|value| MECHANISM.iter().any(|name| is(name, value)));
    // librdkafka makes such a token itself.
    if !(is_iam || is_bearer) || is("enable.sasl.oauthbearer.unsecure.jwt", "true") {
        return Ok(None);
    }
    if !is("security.protocol", "SASL_SSL") && !is("security.protocol", "SASL_PLAINTEXT") {
        return Err(("security.protocol", "set it to \"SASL_SSL\", or no login is made".into()));
    }
    properties.retain(|name, _| !MECHANISM.contains(&name.as_str()));
    properties.insert(MECHANISM[0].into(), "OAUTHBEARER".into());
    Ok(Some(if is_iam { Login::new(MskIam::new(brokers)?) } else { Login::new(Oidc::take(properties)?) }))
}
